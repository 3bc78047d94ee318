"""What the tests of folders share."""

import json
import re

import numpy as np


def contents(folder):
    """Return each file's bytes by its name, without the clock."""
    files = {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    manifest = json.loads(files["manifest.json"])
    del manifest["checksum"]
    for name, entry in manifest["files"].items():
        entry[1] *= not name.endswith("history")
    files["manifest.json"] = json.dumps(manifest).encode()
    clock = re.compile(rb'"created": "[^"]*"')
    return {name: clock.sub(b"", data) for name, data in files.items()}


def differing(first, second):
    first, second = contents(first), contents(second)
    return sorted(k for k in first | second if first.get(k) != second.get(k))


def table(n_rows, n_features=4, seed=0):
    """Return rows with a far, a constant and a mostly empty column, and targets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X @ rng.normal(size=n_features) + rng.normal(size=n_rows)
    X[:, 0] += 1000
    X[:, 1] *= X[:, 1] > 2
    return np.c_[X, np.full(n_rows, 0.3)], y


def names(rows):
    return [f"c-{row}" for row in rows]
