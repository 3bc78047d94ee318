"""Ids and tables as pandas and polars hand them over."""

from io import StringIO

import numpy as np
import pytest
from oracles import relative_error

from skunlearn import CoreSwapRidge, NewtonUnlearnLogistic

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("pyarrow")

rng = np.random.default_rng(0)
X, y = rng.standard_normal((8, 2)), np.arange(8) % 2
BIG = 2**53


def by_pandas(**options):
    return lambda text: pd.read_csv(StringIO(text), skip_blank_lines=False, **options)


def by_polars(dtype=None):
    overrides = dtype and {"id": dtype}
    return lambda text: pl.read_csv(StringIO(text), schema_overrides=overrides)


EXACT_READERS = [
    by_pandas(),
    by_pandas(dtype="Int64"),
    by_pandas(dtype_backend="pyarrow"),
    lambda text: by_pandas(dtype="Int64")(text).astype("category"),
    by_polars(),
    by_polars(pl.UInt64),
]
FLOAT_READERS = [
    by_pandas(dtype=float),
    by_pandas(dtype="Float64"),
    by_polars(pl.Float64),
]
TEXT_READERS = [
    by_pandas(),
    by_pandas(dtype=object),
    by_pandas(dtype="category"),
    by_pandas(dtype="string[pyarrow]"),
    by_pandas(dtype_backend="pyarrow"),
    by_polars(),
    by_polars(pl.Categorical),
]
CASES = [
    *[
        (read, [1040 + row for row in range(8)])
        for read in EXACT_READERS + FLOAT_READERS
    ],
    *[(read, [BIG + row for row in range(8)]) for read in EXACT_READERS],
    *[(read, [f"c-{row}" for row in range(8)]) for read in TEXT_READERS],
]


def csv(*ids):
    return "\n".join(["id", *map(str, ids), ""])


@pytest.mark.parametrize(("read", "ids"), CASES)
def test_same_result_as_a_clean_list(read, ids):
    expected = CoreSwapRidge().fit(X, y).unlearn([1, 5])
    for pick in (lambda table: table, lambda table: table["id"]):
        for sample_ids in (ids, pick(read(csv(*ids)))):
            model = CoreSwapRidge().fit(X, y, sample_ids=sample_ids)
            with pytest.raises(ValueError, match=r"missing or blank.* 1"):
                model.unlearn(ids=pick(read(csv(ids[1], "", ids[5]))), errors="ignore")
            model.unlearn(ids=pick(read(csv(ids[1], ids[5]))))
            assert relative_error(model, expected) == 0


@pytest.mark.parametrize(
    "read", [*FLOAT_READERS, lambda text: by_pandas()(text + "\n").dropna()]
)
def test_a_large_id_is_never_rounded_onto_another_person(read):
    model = CoreSwapRidge().fit(X, y, sample_ids=[BIG + row for row in range(8)])
    with pytest.raises(ValueError, match="may have been rounded"):
        model.unlearn(ids=read(csv(BIG + 1)))


def test_index_labels_are_not_positions():
    frame = pd.DataFrame(X, index=rng.permutation(8))
    model = CoreSwapRidge().fit(frame, y, sample_ids=frame.index)
    with pytest.raises(ValueError, match=r"get_indexer.*sample_ids=X\.index"):
        model.unlearn(frame.index[:2])
    expected = CoreSwapRidge().fit(X, y).unlearn([0, 1])
    assert relative_error(model.unlearn(ids=frame.index[:2]), expected) < 1e-12


def test_a_reordered_mask_is_refused():
    table = pd.DataFrame(X)
    shuffled = table.sample(frac=1, random_state=0)
    for fitted, other in ((table, shuffled), (shuffled, table)):
        model = CoreSwapRidge().fit(fitted, y)
        with pytest.raises(ValueError, match="another order"):
            model.unlearn(other[0] > 0)
        assert model.unlearn(fitted[0] > 0).n_samples_retained_ == (X[:, 0] <= 0).sum()


@pytest.mark.parametrize("name", ["sample_ids", "sample_weight"])
def test_a_reordered_series_is_refused(name):
    with pytest.raises(ValueError, match="another order"):
        CoreSwapRidge().fit(pd.DataFrame(X), y, **{name: pd.Series(range(8))[::-1]})


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("estimator", [CoreSwapRidge, NewtonUnlearnLogistic])
def test_frames(library, estimator):
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    model = (
        estimator(random_state=0).fit(frame, library.Series(y)).unlearn(frame["a"] > 1)
    )
    expected = estimator(random_state=0).fit(X, y).unlearn(X[:, 0] > 1)
    assert relative_error(model, expected) < 1e-12
    assert model.export().feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(frame["a"], X[:, 0])
