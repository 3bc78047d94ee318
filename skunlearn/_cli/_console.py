"""What the command says. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import TextIO

DONE, NEEDS_A_PERSON, REFUSED, INTERRUPTED = 0, 1, 2, 130

_FIRST_PROGRESS, _NEXT_PROGRESS = 2.0, 15.0  # in seconds


def printable(text: str) -> str:
    """Spell out what would break a line, steer a terminal or reverse the text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "", file: TextIO | None = None) -> None:
    with suppress(OSError):  # the work goes on after `| head`, or with a full log
        print(printable(text), file=file, flush=True)


def complain(text: str) -> None:
    say(f"skunlearn: {text}", sys.stderr)


def sentence(error: BaseException) -> str:
    """Put an error in one line."""
    text = " ".join(str(error).split())
    if isinstance(error, OSError) and error.strerror:
        text = error.strerror + (f": {error.filename}" if error.filename else "")
    elif isinstance(error, ImportError):
        text += ". The model needs it: install it, or put its folder in PYTHONPATH"
    elif isinstance(error, AttributeError) and "__main__" in text:
        text = (
            f"{text.partition(' on <')[0]}, which the script that saved the model "
            "defined. Move it to a module that the command can import, and fit again"
        )
    elif not isinstance(error, ValueError | OSError):
        text = f"{type(error).__name__}: {text}"
    return text if text.endswith(".") else text + "."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def line_numbers(numbers: Iterable[int]) -> str:
    """Write rising numbers as "lines 2-5, 9"."""
    numbers, runs = list(numbers), []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"line{'s' * (len(numbers) > 1)} {', '.join(runs)}"


@contextmanager
def working_on(name: str, doing: str) -> Iterator[None]:
    """Show that long work goes on, and turn its warnings into sentences."""
    start, ended = time.monotonic(), threading.Event()

    def show_progress() -> None:
        pause = _FIRST_PROGRESS
        while not ended.wait(pause):
            complain(f"{name}: still {doing}, after {time.monotonic() - start:.0f} s.")
            pause = _NEXT_PROGRESS

    thread = threading.Thread(target=show_progress, daemon=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            for text in dict.fromkeys(" ".join(str(w.message).split()) for w in caught):
                complain(f"{name}: warning: {text}")
