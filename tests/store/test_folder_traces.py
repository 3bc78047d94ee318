"""Nothing in a folder depends on a deleted row."""

import os

import numpy as np
import pytest
from folders import contents, differing, names, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import skunlearn as sk
from skunlearn import store
from skunlearn._folder import Edits, Folder
from skunlearn._rows._disk import _index, _slots
from skunlearn.pipeline import make_pipeline

GONE = [0, 5, 2500]


def numbers(is_odd, n_rows=9000):
    X, y = table(n_rows)
    if is_odd:
        X[GONE], y[GONE] = [[0, 0, 1e5, 0, 7]], 0
    return X, y


def sparse_rows(is_odd):
    X, y = numbers(is_odd, 3000)
    return sparse.csr_matrix(X), y


def labels(is_odd):
    X, y = numbers(is_odd)
    y = np.where(y > 0, "yes", "no").astype(object)
    y[GONE] = "a secret class" if is_odd else "no"
    return X, y.astype(str)


def texts(is_odd):
    words = [f"word{row % 7} word{row % 5}" for row in range(3000)]
    words[5] = "a secret and much longer text" if is_odd else "word1"
    return words, np.arange(3000) % 7.0


def columns(is_odd):
    rows = range(3000)
    ages = [None if is_odd and row in GONE else row % 60 for row in rows]
    towns = ["secret" if is_odd and row in GONE else "abc"[row % 3] for row in rows]
    return {"age": ages, "town": towns}, np.arange(3000) % 7.0


def pandas_frame(is_odd, town="str"):
    data, y = columns(is_odd)
    frame = pytest.importorskip("pandas").DataFrame(data, index=ids(is_odd, 3000))
    return frame.astype({"age": float, "town": town}), y


def polars_frame(is_odd):
    data, y = columns(is_odd)
    return pytest.importorskip("polars").DataFrame(data), y


def ids(is_odd, n_rows):
    return [f"secret-{n}" if is_odd and n in GONE else f"c-{n}" for n in range(n_rows)]


def mixed(last):
    steps = (SimpleImputer(), ["age"]), (OneHotEncoder(), ["town"])
    return make_pipeline(make_column_transformer(*steps), last)


WORLDS = {
    "ridge": (sk.CoreSwapRidge(), numbers),
    "sparse ridge": (sk.CoreSwapRidge(), sparse_rows),
    "mean": (sk.CoreSwapMean(), numbers),
    "logistic": (sk.CoreSwapLogistic(), labels),
    "scaled": (make_pipeline(StandardScaler(), sk.CoreSwapRidge()), numbers),
    "texts": (make_pipeline(TfidfVectorizer(), sk.CoreSwapRidge()), texts),
    "pandas": (mixed(sk.CoreSwapRidge()), pandas_frame),
    "categories": (mixed(Ridge()), lambda is_odd: pandas_frame(is_odd, "category")),
    "polars": (mixed(sk.CoreSwapRidge()), polars_frame),
    "shards": (
        sk.ShardedUnlearner(DecisionTreeRegressor(max_depth=3, random_state=0), 8),
        numbers,
    ),
}


def two_folders(name, root, label=ids):
    estimator, rows = WORLDS[name]
    for is_odd in (False, True):
        X, y = rows(is_odd)
        sample_ids = label(is_odd, len(y))
        model = clone(estimator).fit(X, y, sample_ids=sample_ids)
        store.save(model, root / str(is_odd))
        with store.open(root / str(is_odd)) as model:
            for row in GONE:
                model.unlearn(ids=[sample_ids[row]])
    return root / "False", root / "True"


@pytest.mark.parametrize("name", WORLDS)
def test_two_worlds_give_the_same_folder(name, tmp_path):
    folders = two_folders(name, tmp_path)
    assert differing(*folders) == []
    assert not any(b"secret" in data for data in contents(folders[1]).values())
    for folder in folders:
        files = [folder / "manifest.json", *(folder / "data").iterdir()]
        assert len({path.stat().st_mtime_ns for path in files}) == 1
        assert (folder / "log").stat().st_size == 0


def test_integer_ids_leave_no_trace(tmp_path):
    def label(is_odd, n_rows):
        return [-n - 1 if is_odd and n in GONE else n for n in range(n_rows)]

    assert differing(*two_folders("ridge", tmp_path, label)) == []


def test_a_store_that_leaves_rows_in_their_slots_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(_slots.SlotColumn, "erase", lambda *_: None)
    assert "data/model-x" in differing(*two_folders("ridge", tmp_path))


def test_the_log_is_overwritten_and_never_holds_a_deleted_id(tmp_path, monkeypatch):
    X, y = table(300)
    store.save(sk.CoreSwapRidge().fit(X, y, sample_ids=names(range(300))), tmp_path)
    logs, real = [], os.fsync

    def fsync(descriptor):
        real(descriptor)
        logs.append((tmp_path / "log").read_bytes())

    monkeypatch.setattr(os, "fsync", fsync)
    with store.open(tmp_path) as model:
        model.unlearn(ids="c-299")
    assert b"c-298" in logs[0] and b"c-299" not in logs[0]
    assert X[299].tobytes() not in logs[0]
    assert logs[-1] == bytes(len(logs[0]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data())
def test_a_patched_index_is_the_one_that_would_be_built(tmp_path_factory, data):
    # Few hashes, some at the very end, so that runs merge and overflow.
    hashes = st.sampled_from([0, 1, 2**28, 2**29, 2**31, 2**32 - 2**28, 2**32 - 1])
    drawn = np.array(data.draw(st.lists(hashes, min_size=2, max_size=60)))
    entries = _index.entries_of(drawn, np.arange(len(drawn)))
    subsets = st.lists(st.booleans(), min_size=len(drawn), max_size=len(drawn))
    before, after = (np.array(data.draw(subsets)) for _ in range(2))
    folder = Folder(str(tmp_path_factory.mktemp("index")))
    edits = Edits(folder)
    edits.put("index", _index.build(entries[before], 16))
    edits.commit(None)
    edits = Edits(folder)
    changes = entries[before & ~after], entries[after & ~before]
    _index.Index(folder, "index", 16).patch(edits, *changes)
    edits.commit(None)
    assert folder.read("index") == _index.build(entries[after], 16).tobytes()
    found = _index.Index(folder, "index", 16).positions(drawn.astype(np.uint64))
    for hashed, positions in zip(drawn, found, strict=True):
        assert positions.tolist() == np.flatnonzero(after & (drawn == hashed)).tolist()
