"""Whether a model may replace the one in a folder, without bringing anyone back."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..base._saving import sections
from ..certificate import Certificate

# A later release may erase a certificate's digest, or restate it in weaker terms.
_LASTING = ("created", "request_id", "n_added", "n_removed", "n_retained")


def check_descends(model: Any, saved: Any, path: str) -> None:
    if reason := _difference(model, saved):
        raise ValueError(
            f"The history in the folder {path!r} is not the start of this model's: "
            f"{reason}. Saving could bring back people who were erased there. Make "
            "the change inside store.open, or pass overwrite=True to replace it."
        )


def _event(certificate: Certificate) -> list[Any]:
    return [getattr(certificate, name) for name in _LASTING]


def _difference(model: Any, saved: Any) -> str | None:
    ours, theirs = model.history_, saved.history_
    if type(model) is not type(saved) or _event(ours[0]) != _event(theirs[0]):
        return "they come from different fits"
    if len(ours) < len(theirs):
        return "the folder has changed since this copy was made"
    parted = "each has had a change that the other has not"
    if list(map(_event, ours[: len(theirs)])) != list(map(_event, theirs)):
        return parted
    # Two changes in the same second can have the same certificate, but for its digest.
    if len(ours) == len(theirs) and ours[-1].model_digest != theirs[-1].model_digest:
        return parted
    rows, saved_rows = (sections(it)["record"]["rows"] for it in (model, saved))
    common = rows.positions()
    common = common[common < saved_rows.n_total]
    if not saved_rows.is_retained(common).all():
        return parted
    return None if np.array_equal(rows.ids(common), saved_rows.ids(common)) else parted
