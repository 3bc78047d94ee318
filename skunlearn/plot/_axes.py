"""The one place that imports matplotlib."""

from __future__ import annotations

from typing import Any


def axes_or_new(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib: pip install 'skunlearn[plot]'."
        ) from error
    return plt.subplots(layout="constrained")[1]
