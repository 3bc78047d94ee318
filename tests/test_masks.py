"""Requests by position that were made from another table than the one fitted."""

import pickle

import numpy as np
import pytest
from oracles import relative_error, reloaded
from sklearn import pipeline as stock
from sklearn.linear_model import Ridge
from sklearn.preprocessing import Normalizer, StandardScaler

from skunlearn import CoreSwapRidge, PrivateScaler, RetrainUnlearner, unlearn
from skunlearn._digest import model_digest
from skunlearn._rows._index_hash import IndexHash, label_hashes
from skunlearn.pipeline import make_pipeline

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 24
rng = np.random.default_rng(0)
X, y = rng.standard_normal((N, 2)), rng.standard_normal(N)
ROWS, SHUFFLE = np.arange(N), rng.permutation(N)
NAMES = [f"c-{row}" for row in ROWS]
DATES = pd.date_range("2020", periods=N)
INDEXES = {
    "default": pd.RangeIndex(N),
    "range": pd.RangeIndex(100, 100 - 2 * N, -2),
    "split": pd.Index(rng.permutation(2 * N)[:N]),
    "strings": pd.Index(NAMES),
    "missing": pd.Index([None, *NAMES[1:]]),
    "odd objects": pd.Index([(1, 2), "\udc80", 2**70, b"a", *ROWS[4:]], dtype=object),
    "floats": pd.Index([np.nan, np.inf, *ROWS[2:] / 2]),
    "nullable": pd.Index([None, *ROWS[1:]], dtype="Int64"),
    "dates": DATES,
    "zoned": DATES.tz_localize("Asia/Tokyo"),
    "periods": DATES.to_period(),
    "durations": DATES - DATES[0],
    "intervals": pd.interval_range(0, N),
    "categories": pd.CategoricalIndex(NAMES),
    "repeated": pd.Index(ROWS % 5),
    "levels": pd.MultiIndex.from_product([list("abcd"), DATES[:6]]),
}
MODELS = {
    "ridge": CoreSwapRidge,
    "pipeline": lambda: make_pipeline(StandardScaler(), CoreSwapRidge()),
    "wrapper": lambda: RetrainUnlearner(Ridge()),
    "private": lambda: PrivateScaler((-5, 5), epsilon=1e3, random_state=0),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def table(index=INDEXES["split"]):
    return pd.DataFrame(X, index, ["a", "b"])


def mask_of(frame, row=3):
    return frame["a"] == X[row, 0]


def assert_refit(model, *gone):
    expected = Ridge().fit(np.delete(X, gone, axis=0), np.delete(y, gone))
    assert relative_error(model, expected) < 1e-10


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_another_order_is_refused_under_any_index(index):
    frame = table(index)
    model = CoreSwapRidge().fit(frame, y).unlearn(0)
    for order in (SHUFFLE, ROWS[::-1], np.r_[:3, 4, 3, 5:N]):
        mask = mask_of(frame.iloc[order])
        for form in (mask, mask.to_frame(), mask.astype("boolean"), mask.astype("O")):
            with pytest.raises(ValueError, match="another order"):
                model.unlearn(form, errors="ignore")
        with pytest.raises(ValueError, match="another order"):
            CoreSwapRidge().fit(frame, y, mask + 1.0)
    restored = frame.iloc[SHUFFLE].iloc[np.argsort(SHUFFLE)]
    assert_refit(model.unlearn(mask_of(restored)), 0, 3)


def test_arrow_masks_and_labels():
    pytest.importorskip("pyarrow")
    model = CoreSwapRidge().fit(table(NAMES), y)
    mask = mask_of(table(pd.Index(NAMES, dtype="string[pyarrow]")))
    mask = mask.astype("bool[pyarrow]")
    with pytest.raises(ValueError, match="another order"):
        model.unlearn(mask.sort_index())
    assert_refit(model.unlearn(mask), 3)


@pytest.mark.parametrize(
    ("index", "dtypes"),
    [
        (pd.RangeIndex(-3, N - 3), ["int32", "float64", "Int64", "O", "category"]),
        (pd.Index(NAMES), ["O", "string", "category"]),
        (DATES, ["M8[s]", "M8[ns]", "O"]),
    ],
)
def test_the_storage_of_labels_does_not_matter(index, dtypes):
    for dtype in dtypes:
        model = CoreSwapRidge().fit(table(index), y)
        assert_refit(model.unlearn(mask_of(table(index.astype(dtype)))), 3)


@pytest.mark.parametrize("name", [name for name in INDEXES if name != "odd objects"])
def test_hashes_add_up_over_parts(name):
    index = INDEXES[name]
    parts = index[:1], index[1:1], index[1:9], index[9:]
    assert IndexHash.joined(map(IndexHash.of, parts)) == IndexHash.of(index)


def test_every_byte_of_a_text_counts_however_it_is_stored():
    pa = pytest.importorskip("pyarrow")
    texts = ["", "\0", *("a" * n + end for n in range(20) for end in ("a", "b", "é"))]
    hashes = label_hashes(pd.Index(texts, dtype=object))
    assert len(set(hashes)) == len(texts)
    for dtype in ("string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())):
        index = pd.Index(texts, dtype=dtype)
        np.testing.assert_array_equal(label_hashes(index[:1]), hashes[:1])
        np.testing.assert_array_equal(label_hashes(index[9:]), hashes[9:])
        np.testing.assert_array_equal(label_hashes(index[:9].append(index[9:])), hashes)


@every_model
def test_every_kind_of_model_checks_the_order(make):
    frame = table()
    model = make().fit(frame, y).unlearn(mask_of(frame, 0))
    with pytest.raises(ValueError, match="another order"):
        model.unlearn(mask_of(frame.sort_index()))
    with pytest.warns(UserWarning, match="other index labels") as caught:
        model.unlearn(mask_of(frame.reset_index(drop=True)))
    assert caught[0].filename == __file__


@every_model
@pytest.mark.parametrize("drop", [reloaded, lambda model: model.purge()])
def test_a_model_that_dropped_the_hash_warns(make, drop):
    frame = table()
    model = drop(make().fit(frame, y).unlearn(0))
    with pytest.warns(UserWarning, match="no longer check"):
        model.unlearn(mask_of(frame.iloc[::-1]))
    model.unlearn(mask_of(frame).to_numpy()).unlearn(pd.Series([5]))
    drop(make().fit(X, y)).unlearn(mask_of(frame))


@pytest.mark.parametrize("name", ["pipeline", "wrapper"])
def test_a_loaded_model_that_keeps_the_frame_can_still_check(name):
    model = reloaded(MODELS[name]().fit(table(), y).unlearn(0))
    assert model.unlearn(mask_of(table())).n_samples_retained_ == N - 2


def test_after_partial_fit_the_order_is_unknown():
    frame = table()
    model = CoreSwapRidge(keep_data=False).partial_fit(frame[:9], y[:9])
    row = {"X": frame[3:4], "y": y[3:4]}
    with pytest.raises(ValueError, match="another order"):
        model.unlearn(mask_of(frame[:9][::-1]), **row)
    model.partial_fit(frame[9:], y[9:])
    with pytest.warns(UserWarning, match="no longer check"):
        assert_refit(model.unlearn(mask_of(frame), **row), 3)


def test_a_file_that_does_not_say_may_have_had_an_index():
    state = CoreSwapRidge().fit(table(), y).__getstate__()
    del state["record"]["rows"]["origin"]
    model = CoreSwapRidge()
    model.__setstate__(state)
    with pytest.warns(UserWarning, match="no longer check"):
        model.unlearn(mask_of(table()))


@pytest.mark.parametrize("name", ["ridge", "private"])
def test_nothing_of_the_labels_is_saved_or_survives_a_purge(name):
    models = [MODELS[name]().fit(table(index), y) for index in INDEXES.values()]
    assert len({model._rows._origin for model in models}) > 1
    assert (
        len({model_digest([m.__getstate__()["record"]["rows"]]) for m in models}) == 1
    )
    assert len({pickle.dumps(model.purge()._rows._origin) for model in models}) == 1


def test_the_index_of_y_stands_in_for_an_array():
    frame = table()
    model = CoreSwapRidge().fit(X, y)
    model._rows.note_index(X, pd.Series(y, frame.index))
    model.unlearn(mask_of(frame)).unlearn(mask_of(table(NAMES), 4))
    with pytest.warns(UserWarning, match="another order"):
        model.unlearn(mask_of(frame[::-1]))


def test_an_index_in_another_order_as_ids():
    frame = table(SHUFFLE)
    with pytest.warns(UserWarning, match="sample_ids holds the index labels"):
        CoreSwapRidge().fit(frame.iloc[::-1], y, sample_ids=frame.index)
    CoreSwapRidge().fit(frame.reset_index(drop=True), y, sample_ids=frame.index)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("through", [lambda model: model, reloaded])
def test_ids_given_as_positions(library, through):
    library = pytest.importorskip(library)
    ids = library.DataFrame({"customer_no": ROWS + 1})
    for sample_ids in (ids, ids["customer_no"]):
        for name in ("customer_no", "Customer No ", "userId", "ID"):
            asked = library.DataFrame({name: [2]})
            for idx in (asked, asked[name]):
                model = through(CoreSwapRidge().fit(X, y, sample_ids=sample_ids))
                with pytest.warns(UserWarning, match="Pass ids as ids="):
                    assert_refit(model.unlearn(idx), 2)


@pytest.mark.parametrize("name", ["customer", None])
def test_index_labels_given_as_positions(name):
    frame = table(pd.Index(SHUFFLE, name=name))
    with pytest.warns(UserWarning, match="get_indexer"):
        CoreSwapRidge().fit(frame, y).unlearn(frame.reset_index().iloc[:2, 0])


def test_named_columns_that_do_hold_positions_or_masks():
    ids = pd.Series(ROWS + 1, name="id")
    model = CoreSwapRidge().fit(X, y, sample_ids=ids).unlearn(ids == 1)
    for row, name in enumerate(["row_id", "position", "paid", None, 0], start=1):
        model.unlearn(pd.Series([row], name=name))
    assert_refit(model, *range(6))
    same = pd.Series(ROWS, name="id")
    assert_refit(CoreSwapRidge().fit(X, y, sample_ids=same).unlearn(same[2:4]), 2, 3)
    frame = table(pd.Index(same))
    assert_refit(CoreSwapRidge().fit(frame, y).unlearn(same[2:4]), 2, 3)


def test_a_stock_pipeline_that_hid_the_index_says_so():
    frame = pd.DataFrame(X, index=SHUFFLE, columns=["a", "b"])
    model = stock.make_pipeline(Normalizer(), CoreSwapRidge()).fit(frame, y)
    mask = frame.sort_index()["a"] == X[0, 0]
    with pytest.raises(UserWarning, match="never saw the index"):
        unlearn(model, mask)
    assert unlearn(model, mask.loc[frame.index].to_numpy()).n_removed_total == 1
