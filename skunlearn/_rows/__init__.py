"""The rows that an estimator owns, and the requests that delete them."""

from ._ids import check_sample_ids
from ._labels import encode_labels, narrow
from ._request import Request, check_aligned, is_per_row
from ._store import Rows, Tally, restore

__all__ = [
    "Request",
    "Rows",
    "Tally",
    "check_aligned",
    "check_sample_ids",
    "encode_labels",
    "is_per_row",
    "narrow",
    "restore",
]
