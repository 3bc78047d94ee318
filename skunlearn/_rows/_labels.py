"""Labels and strings, in a form that shows no trace of values that have left."""

from __future__ import annotations

import numpy as np


def narrow(values: np.ndarray) -> np.ndarray:
    """Shrink a string array to its longest value: the width may be a deleted one's."""
    if values.dtype.kind not in "SU":
        return values
    width = int(np.char.str_len(values).max(initial=1))
    # Always with a new dtype, since a pickle would show whether the old one had served.
    return values.astype(f"{values.dtype.kind}{width}")


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted labels, and each row's place among them."""
    labels, codes = np.unique(y, return_inverse=True)
    return narrow(labels), codes.astype(np.int32)
