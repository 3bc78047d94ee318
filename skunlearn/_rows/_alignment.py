"""Finding the retained rows in a source that has lost some of the deleted ones."""

from __future__ import annotations

import numpy as np


def align(found: np.ndarray, known: np.ndarray, alive: np.ndarray) -> np.ndarray | None:
    """Tell which positions the source still holds, from the fingerprints found there.

    Each living position must be there, in order, with its ``known`` fingerprint. A
    deleted one may be gone, or hold anything. Return None if no reading fits.
    """
    if len(found) == len(alive):
        return np.ones_like(alive) if ((found == known) | ~alive).all() else None
    if len(found) == np.count_nonzero(alive):
        return alive.copy() if np.array_equal(found, known[alive]) else None

    # Runs of living positions, and an empty one to pin the end. Equal rows can make a
    # run fit in several places, so follow every place at which the last may end.
    edges = np.flatnonzero(np.diff(alive, prepend=False, append=False))
    runs = [*edges.reshape(-1, 2).tolist(), (len(alive), len(alive))]
    ends, previous, trail = np.zeros(1, dtype=np.int64), 0, []
    for start, stop in runs:
        gap, length = start - previous, stop - start
        places = np.arange(ends[0], min(ends[-1] + gap, len(found) - length) + 1)
        places = places[places - ends[ends.searchsorted(places, "right") - 1] <= gap]
        if length:
            places = places[found[places] == known[start]]
            run = known[start:stop]
            places = places[
                [np.array_equal(found[p : p + length], run) for p in places]
            ]
        if not len(places):
            return None
        trail.append((ends, previous, length))
        ends, previous = places + length, stop
    if ends[-1] != len(found):
        return None

    present, end = alive.copy(), len(found)
    for ends, gap_start, length in reversed(trail):
        place = end - length
        end = ends[ends.searchsorted(place, "right") - 1]
        present[gap_start : gap_start + place - end] = True
    return present
