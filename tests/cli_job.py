"""A folder of models and request files, on which the tests run the command."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from saved_cases import tiny_data

from skunlearn import CoreSwapRidge, store
from skunlearn._cli import main

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 3))
y = X @ [1, -1, 0.5] + rng.standard_normal(40)
LABELS = (y > 0).astype(int)
IDS = [f"c-{row}" for row in range(40)]

ERASED, EARLIER = "erased", "erased earlier under this ticket"
ABSENT, ATTENTION = "not in this model", "needs attention"


class Run(NamedTuple):
    code: int
    out: str
    err: str
    receipts: list[dict[str, str]]

    @property
    def outcomes(self):
        return [row["outcome"] for row in self.receipts]


def receipts():
    if not Path("receipts.csv").exists():
        return []
    with open("receipts.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, strict=True))


def files(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


class Job:
    def __init__(self, capsys):
        self.capsys = capsys

    def save(self, name="m", model=None, ids=IDS, target=y):
        with tiny_data():
            model = CoreSwapRidge() if model is None else model
            store.save(model.fit(X, target, sample_ids=ids), name)

    def run(self, *arguments):
        code = main(arguments)
        out, err = self.capsys.readouterr()
        assert "Traceback" not in err
        return Run(code, out, err, [])

    def erase(self, lines, *more, models=("m",), tickets=True):
        """Erase some lines of "ticket,customer", and read this run's receipts."""
        text = "\n".join(["ticket,customer", *lines, ""])
        Path("requests.csv").write_text(text, encoding="utf-8")
        n_before = len(receipts())
        run = self.run(
            *("erase", "requests.csv", *models, "--id-column", "customer"),
            *("--ticket-column", "ticket") * tickets,
            *("--receipts", "receipts.csv", *more),
        )
        return run._replace(receipts=receipts()[n_before:])
