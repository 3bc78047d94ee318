import pickle

import numpy as np
import pytest
from broken_unlearners import KeepsRows
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.neighbors import KDTree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder
from sklearn.svm import SVC

from skunlearn import RetrainUnlearner
from skunlearn.audit import Residue, find_residue

X = np.random.default_rng(0).normal(size=(30, 6))
X[:, 2] = 0
y = np.arange(30) % 2


def kinds(*args, **kwargs):
    return {(found.kind, found.index) for found in find_residue(*args, **kwargs)}


def test_keeping_rows_is_exposed_and_ours_pass():
    broken = KeepsRows(Ridge()).fit(X, y).unlearn([4, 9])
    assert find_residue(broken, X[[9]]) == [Residue("model.log_[0]", "row", 0)]

    ids = [f"c-{row}" for row in range(30)]
    sound = RetrainUnlearner(Ridge()).fit(X, y, sample_ids=ids).unlearn([1, 9])
    assert not find_residue(sound, X[[1, 9]], ids=["c-1", "c-9"])
    assert kinds(sound, X[[9, 10]], ids=["c-1", "c-10"]) == {("row", 1), ("id", 1)}


class Slotted:
    __slots__ = ("rows",)

    def __init__(self, rows):
        self.rows = rows


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        np.transpose,
        np.ravel,
        np.float32,
        np.ndarray.tolist,
        np.ndarray.tobytes,
        pickle.dumps,
        sparse.csc_matrix,
        sparse.coo_array,
        KDTree,
        Slotted,
        lambda X: sparse.csr_matrix(X).data,
        lambda X: np.column_stack([X, np.ones(len(X))]),
        lambda X: X.reshape(-1, 2, 3),
        lambda X: X.astype(object),
        lambda X: {f"column {j}": column for j, column in enumerate(X.T)},
        lambda X: RetrainUnlearner(Ridge()).fit(
            pytest.importorskip("pandas").DataFrame(X), y[: len(X)]
        ),
        lambda X: {"deep": [({"er": X},)]},
        lambda X: SVC(C=1e-3).fit(X, y[: len(X)]),
        lambda X: pytest.importorskip("pandas").DataFrame(X).assign(name="x"),
        lambda X: pytest.importorskip("polars").DataFrame(X),
    ],
)
def test_a_row_is_found_in_any_layout(store):
    assert kinds(store(X[:20]), X[[25, 3]]) == {("row", 1)}


def test_images_are_found():
    images = (np.random.default_rng(0).random((9, 1, 4, 5)) < 0.5).astype(np.uint8)
    assert kinds(images[:5], images[[7, 3]], retained=images[:2]) == {("row", 1)}


def test_sparse_rows_are_found():
    rows = sparse.csr_matrix(X > 0.5)
    assert kinds(rows[:4], rows[[3]]) == {("row", 0)}


def test_a_gradient_gives_its_row_away():
    gradient = -0.37 * np.append(X[3], 1)
    assert kinds({"gradient": gradient}, X[:5]) == {("scaled row", 3)}


def test_a_scalers_maximum_is_found():
    top = X[:, 0].argmax()
    model = make_pipeline(MinMaxScaler(), Ridge()).fit(X, y)
    found = find_residue(model, X[[top]], retained=np.delete(X, top, axis=0))
    assert Residue("model.steps[0][1].data_max_", "value", 0) in found


def test_what_a_retained_row_shares_is_not_reported():
    rows = np.array([["Rome", 1.5], ["Rome", 1.5], ["Atlantis", 2.5]], dtype=object)
    encoder = OneHotEncoder().fit(rows[:, :1])
    assert kinds(encoder, rows[1:]) == {("text", 0), ("text", 1)}
    assert kinds(encoder, rows[1:], retained=rows[:1]) == {("text", 1)}
    assert not find_residue(X, X[:1], retained=X)


@pytest.mark.parametrize(
    "store",
    [np.array, set, dict.fromkeys, str, pickle.dumps, lambda ids: np.array(ids, "S")],
)
@pytest.mark.parametrize("ids", [["user-100", "user-200"], [2**53 + 1, 2**60 + 1]])
def test_ids_are_found_in_any_container(store, ids):
    absent = "user-300" if isinstance(ids[0], str) else 2**53
    assert kinds({"saved": store(ids)}, ids=[absent, ids[1]]) == {("id", 1)}


def test_only_saved_state_counts():
    class Forgetful:
        def __getstate__(self):
            return {"self": self}

    model = Forgetful()
    model.cache = X
    assert not find_residue(model, X)


def test_bad_input():
    with pytest.raises(TypeError, match="not a file name"):
        find_residue("model.pkl", X)
    with pytest.raises(ValueError, match="rows or the ids"):
        find_residue(Ridge())
    with pytest.raises(ValueError, match="same columns"):
        find_residue(Ridge(), X, retained=X[:, :2])
    with pytest.raises(ValueError, match="ids"):
        find_residue(Ridge(), ids=[None])
