"""Dask data in files that a test can edit, and whose reads it can count."""

import os

import dask
import dask.array as da
import numpy as np


def table(n=600, d=4, seed=0):
    """Return features, a target and a label."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(size=d) + rng.normal(size=n)
    return X, y, (y > 0) * 1.0


def _load(path):
    with open(path.parent / "reads", "a") as log:
        log.write(f"{path.stem} {os.getpid()}\n")
    if (trap := path.parent / "die").exists():
        trap.unlink()
        os._exit(1)  # only ever armed on a worker process that the test started
    return np.load(path)


class Files:
    """X and y, side by side in a file for each part."""

    def __init__(self, folder, X, y, n_parts=6):
        self.folder, self.rows = folder, np.column_stack([X, y])
        self.parts = np.array_split(np.arange(len(y)), n_parts)
        self.write()
        width = self.rows.shape[1]
        both = da.concatenate(
            [
                da.from_delayed(
                    dask.delayed(_load)(self.path(i)), (np.nan, width), float
                )
                for i in range(n_parts)
            ]
        )
        self.X, self.y = both[:, :-1], both[:, -1]

    def path(self, part):
        return self.folder / f"{part}.npy"

    def write(self, without=()):
        for part, positions in enumerate(self.parts):
            np.save(self.path(part), self.rows[np.setdiff1d(positions, without)])

    def reads(self):
        """Return the part and the process of each read since the last call."""
        log = self.folder / "reads"
        lines = log.read_text().splitlines() if log.exists() else []
        log.write_text("")
        return [tuple(map(int, line.split())) for line in lines]

    def parts_read(self):
        return sorted(part for part, _ in self.reads())
