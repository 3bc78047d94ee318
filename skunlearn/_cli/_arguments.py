"""The command's arguments and help, and its way in and out."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._version import __version__
from ._console import INTERRUPTED, REFUSED, complain, sentence
from ._requests import MAX_BYTES, MAX_LINES

_ABOUT = """\
Erase people from models that are kept in folders, and show that it was done.
Make such a folder in Python, with skunlearn.store.save(model, path)."""

_ENDING = """\
exit status:
  0  all is done
  1  something needs a person: read the messages
  2  the arguments or a file were refused, and nothing was changed

Opening a model or an export can run code from it, so open only those you trust."""

_ERASE = f"""\
Erase the people in a spreadsheet from each model, in one release for each model.
It is safe to run again. A model that fails does not stop the others.

example:
  skunlearn erase requests.csv models/* --id-column customer --ticket-column ticket

Each line gets one of these outcomes for each model:
  erased                            its rows were in the model, and now are not
  erased earlier under this ticket  the model's history shows that
  not in this model                 the model has no row with that id
  needs attention                   a near miss, a damaged id, or a failure
  cannot tell                       the model is private, and keeps no ids

The file is CSV with commas, semicolons or tabs, of at most {MAX_BYTES // 10**6} MB and
{MAX_LINES:,} lines. Afterwards, export and deploy each model that changed."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(_parser().parse_args(arguments))
    try:
        from . import _commands  # only now, so that --help does not wait for NumPy

        return getattr(_commands, options.pop("command"))(**options)
    except KeyboardInterrupt:
        complain("Interrupted. Each model is whole. Run the command again to finish.")
        return INTERRUPTED
    except Exception as error:
        complain(sentence(error))
        return REFUSED


def _parser() -> argparse.ArgumentParser:
    layout: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "epilog": _ENDING,
        "allow_abbrev": False,
    }
    parser = argparse.ArgumentParser("skunlearn", description=_ABOUT, **layout)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, summary: str, description: str) -> Any:
        added = commands.add_parser(
            name, help=summary, description=description, **layout
        )
        return added.add_argument

    def path(metavar: str, help: str, **more: Any) -> dict[str, Any]:
        return {"type": Path, "metavar": metavar, "help": help, **more}

    folders = path("MODEL", "a model's folder", nargs="+")

    add = command("erase", "erase the people in a spreadsheet from models", _ERASE)
    add("requests", **path("REQUESTS.csv", "a header, then a line for each person"))
    add("folders", **folders)
    add(
        "--id-column",
        required=True,
        metavar="NAME",
        help="the column of ids, which are the models' sample_ids",
    )
    add(
        "--ticket-column",
        metavar="NAME",
        help="the column of tickets, which each model's history then records",
    )
    add("--dry-run", action="store_true", help="change no model; say what would happen")
    add(
        "--receipts",
        **path("FILE", "add a row for each line and model to this CSV file"),
    )
    add(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="that of the requests, such as cp1252 or utf-16 (default: utf-8)",
    )
    add(
        "--trust-long-ids",
        action="store_true",
        help="accept numbers of 16 digits or more that end in zeros, which a "
        "spreadsheet may have put in the place of their last digits",
    )

    add = command(
        "status",
        "show what each model holds and guarantees",
        "Show what each model holds, when it last changed, and what it guarantees.",
    )
    add("folders", **folders)

    add = command(
        "export",
        "write a model for serving, and its certificate",
        "Write a model for serving, as a pickle without rows or ids, and its\n"
        "certificate.\n\nexample:\n  skunlearn export models/churn serving/churn.pkl",
    )
    add("folder", **path("MODEL", "the model's folder"))
    add("output", **path("EXPORT.pkl", "the file to write or replace"))
    add(
        "--certificate",
        **path("FILE", "where to write that (default: EXPORT.certificate.json)"),
    )

    add = command(
        "verify",
        "check a certificate against an exported file",
        "Check that a certificate was issued for an exported file. Give the model's\n"
        "folder as the certificate, to check that the export is up to date.\n\n"
        "example:\n  skunlearn verify serving/churn.certificate.json serving/churn.pkl",
    )
    add("certificate", **path("CERTIFICATE", "a JSON file, or a model's folder"))
    add("exported", **path("EXPORT.pkl", "what export wrote"))

    add = command(
        "report",
        "write a page for a data-protection officer",
        "Write one HTML page that says what was erased, when, from which models, what\n"
        "that guarantees, and what is left to do. It holds tickets, but no ids.\n\n"
        "example:\n  skunlearn report models/* --output report.html",
    )
    add("folders", **folders)
    add(
        "-o",
        "--output",
        **path(
            "FILE", "the page (default: %(default)s)", default="erasure-report.html"
        ),
    )
    return parser
