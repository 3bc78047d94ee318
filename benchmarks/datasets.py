"""The public data sets of the benchmarks and tests, read from a folder of CSV files.

benchmarks/README.md says what each file must hold, and who published it.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Split(NamedTuple):
    """Encoded features and targets, and the raw rows that they came from."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    raw: pd.DataFrame
    raw_test: pd.DataFrame
    columns: Any = None  # of a table: those that the features were made from


ADULT_TARGET_AND_SPLIT = ["income", "split"]


@cache
def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, keep_default_na=False)


def _holdout(table):
    return train_test_split(table, test_size=0.2, random_state=0)


def _encode(train, test, target, numbers, categories=()):
    """Standardise the numbers and one-hot encode the categories."""
    encoder = make_column_transformer(
        (StandardScaler(), list(numbers)),
        (OneHotEncoder(handle_unknown="ignore"), list(categories)),
        sparse_threshold=0,
    )
    X = np.ascontiguousarray(encoder.fit_transform(train))
    X_test = np.ascontiguousarray(encoder.transform(test))
    y, y_test = np.asarray(target(train)), np.asarray(target(test))
    return Split(X, y, X_test, y_test, train, test, [*numbers, *categories])


class Datasets:
    """Loaders. A set without an official split holds out a seeded fifth.

    Each raises FileNotFoundError if its file is absent.
    """

    def __init__(self, folder):
        self.folder = Path(folder)

    def table(self, name):
        """Return a file's rows as they are."""
        return _read(self.folder / f"{name}.csv.gz").copy()

    def adult(self):
        """32,561 x 108; income above 50K."""
        table = self.table("adult")
        features = table.drop(columns=ADULT_TARGET_AND_SPLIT)
        numbers = features.select_dtypes("number").columns
        return _encode(
            table[table["split"] == "train"],
            table[table["split"] == "test"],
            lambda rows: (rows["income"] == ">50K").astype(int),
            numbers,
            features.columns.drop(numbers),
        )

    def credit_default(self):
        """24,000 rows, with the integer codes one-hot; default next month."""
        table, target = self.table("credit_default"), "default payment next month"
        codes = ["SEX", "EDUCATION", "MARRIAGE", *table.filter(regex=r"^PAY_\d")]
        numbers = table.columns.drop(["ID", target, *codes])
        return _encode(*_holdout(table), lambda rows: rows[target], numbers, codes)

    def parkinsons(self):
        """4,700 x 20; total UPDRS above its median."""
        table = self.table("parkinsons_telemonitoring")
        median = table["total_UPDRS"].median()
        return _encode(
            *_holdout(table),
            lambda rows: (rows["total_UPDRS"] > median).astype(int),
            table.columns.drop(["subject#", "total_UPDRS"]),
        )

    def california(self):
        """16,512 x 8; the median house value in dollars."""
        table, target = self.table("california_housing"), "medianHouseValue"
        return _encode(
            *_holdout(table),
            lambda rows: rows[target].astype(float),
            table.columns.drop(target),
        )

    def heart(self):
        """202,944 x 21; heart disease or attack."""
        table, target = self.table("heart_brfss2015"), "HeartDiseaseorAttack"
        numbers = table.columns.drop(target)
        return _encode(*_holdout(table), lambda rows: rows[target], numbers)

    def acs(self):
        """15,816 earners over 16; income above 50,000."""
        table = self.table("acs2019_national")
        table["PINCP"] = pd.to_numeric(table["PINCP"], errors="coerce")
        table = table[(table["AGEP"] > 16) & (table["PINCP"] > 100)]
        codes = ["PUMA", "SEX", "MSP", "HISP", "RAC1P", "OWN_RENT", "INDP_CAT", "EDU"]
        return _encode(
            *_holdout(table),
            lambda rows: (rows["PINCP"] > 50_000).astype(int),
            ["AGEP", "DENSITY"],
            [*codes, "DREM", "DPHY", "DEYE", "DEAR"],
        )

    def sms_spam(self):
        """4,459 messages as sparse TF-IDF; spam."""
        train, test = _holdout(self.table("sms_spam"))
        words = TfidfVectorizer().fit(train["text"])
        parts = [
            (words.transform(rows["text"]), (rows["label"] == "spam").to_numpy(int))
            for rows in (train, test)
        ]
        return Split(*parts[0], *parts[1], train, test)

    def mnist(self):
        """4,000 x 784 pixels over 255; ten digits."""
        train, test = _holdout(self.table("mnist_5k"))
        parts = [
            (
                np.ascontiguousarray(rows.drop(columns="label")) / 255,
                rows["label"].to_numpy(),
            )
            for rows in (train, test)
        ]
        return Split(*parts[0], *parts[1], train, test)
