"""The rows that an estimator owns, and the changes that are made to them."""

from ._arguments import check_aligned, first_few, is_per_row
from ._columns import narrow
from ._ids import Lookup, parse_ids
from ._labels import Labels
from ._opening import Keeps, kept, open_rows, restore
from ._origin import warn_of_hidden_index
from ._protocol import NO_ROWS, Batch, Remote, Request, Rows, RowStore

__all__ = [
    "NO_ROWS",
    "Batch",
    "Keeps",
    "Labels",
    "Lookup",
    "Remote",
    "Request",
    "RowStore",
    "Rows",
    "check_aligned",
    "first_few",
    "is_per_row",
    "kept",
    "narrow",
    "open_rows",
    "parse_ids",
    "restore",
    "warn_of_hidden_index",
]
