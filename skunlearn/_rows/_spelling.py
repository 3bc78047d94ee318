"""Other spellings of an id. They only ever lead to a message, never to a deletion."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal

#: Raise it with any change to what ``loosely`` returns, which folders hash.
VERSION = 1

# Spreadsheets and mail programs write '007, ="007" and <zoe@x.org>.
_WRAPPING = "'\"=<>{}"
_TYPOGRAPHY = dict.fromkeys(map(ord, "‐‒–—―−"), "-") | dict.fromkeys(
    map(ord, "‘’“”"), "'"
)
# Variation selectors and fillers, which show nothing but are classed as visible.
_UNSEEN = re.compile("[\u034f\u115f\u1160\u180b-\u180d\ufe00-\ufe0f]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UUID = re.compile(r"(?:urn:uuid:)?([0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8})")
_GROUPED = re.compile(r"[0-9]{1,3}([,.'])[0-9]{3}(?:\1[0-9]{3})*")
# 2.000 and 2,00 are two, but 2,000 and 2.000.000 are grouped.
_ZERO_FRACTION = re.compile(r"(?<!\.[0-9]{3})\.0+$|,0{1,2}$")
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]+)?e\+[0-9]{1,2}")
# Zeros are padding in 007 and c-007, but not in 1.05 or in the hexadecimal 3f07.
_PREFIX = re.compile("[^0-9]*")
_DIGITS = "0123456789"


def loosely(text: str) -> str:
    """Drop the differences that a spreadsheet, a database or a typist introduces."""
    # This runs for every row in ``fit``, so cheap tests guard each slow step.
    if not (text.isascii() and text.isprintable()):
        text = _as_seen(text)
    if text.isdigit():
        return text.lstrip("0") or "0"
    text = text.lower().replace(" ", "").strip(_WRAPPING) or text
    if len(text) >= 32 and (uuid := _UUID.fullmatch(text)):
        text = uuid[1].replace("-", "")
    stem = text.rstrip(_DIGITS)
    if stem and stem[-1] in ".,'+" and (number := _whole_number(text)):
        stem, text = "", number
    digits = text[len(stem) :]
    if digits[:1] == "0" and _PREFIX.fullmatch(stem):
        return stem + (digits.lstrip("0") or "0")
    return text


def _as_seen(text: str) -> str:
    """Keep only what shows, in one Unicode form and one case."""
    text = unicodedata.normalize("NFKD", _COLOUR_CODE.sub("", text)).casefold()
    shown = "".join(c for c in text if c.isprintable())
    shown = _UNSEEN.sub("", shown).translate(_TYPOGRAPHY)
    return unicodedata.normalize("NFKC", shown)


def _whole_number(text: str) -> str | None:
    """Return the digits of +1042, 1042.0, 1,042 or 1.042e+03."""
    text = text.removeprefix("+")
    if _SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    elif grouped := _GROUPED.fullmatch(text := _ZERO_FRACTION.sub("", text)):
        text = text.replace(grouped[1], "")
    return text if text.isdigit() else None
