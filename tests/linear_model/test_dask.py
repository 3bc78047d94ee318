"""Linear models on Dask data, in one process. test_cluster.py has real workers."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from oracles import relative_error, reloaded
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge

from skunlearn import CoreSwapLogistic, CoreSwapRidge, NewtonUnlearnLogistic
from skunlearn._rows import Batch, Remote, _remote
from skunlearn._rows._fingerprints import fingerprints

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

from dask_sources import Files, table  # noqa: E402

X, y, labels = table()
# Little noise means a tight tolerance, so that two routes to it must agree.
NEWTON = NewtonUnlearnLogistic(noise=1e-5, random_state=0)


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path, X, y)


def assert_refit(model, gone):
    expected = Ridge().fit(np.delete(X, gone, axis=0), np.delete(y, gone))
    assert relative_error(model, expected) < 1e-9


def assert_refused(model, idx, error=ValueError, match="changed since fit"):
    before = pickle.dumps(model)
    with pytest.raises(error, match=match):
        model.unlearn(idx)
    assert pickle.dumps(model) == before


def frame(values, n_parts=4):
    kind = pd.DataFrame if np.ndim(values) == 2 else pd.Series
    return dd.from_pandas(kind(values), npartitions=n_parts)


FORMS = {
    "arrays": lambda X, y: (da.from_array(X, (170, 3)), da.from_array(y, 250)),
    "frames": lambda X, y: (frame(X), frame(y)),
    "frames cut apart": lambda X, y: (frame(X), frame(y, 3)),
    "frame and array": lambda X, y: (frame(X), y),
    "sparse": lambda X, y: (da.from_array(X, 200).map_blocks(sparse.csr_matrix), y),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (CoreSwapRidge(), np.column_stack([y, y**2 + 1e6])),
        (CoreSwapRidge(epsilon=50, random_state=0), y),
        (NEWTON, np.array(["low", "middle", "up"])[np.digitize(y, [-1, 1])]),
    ],
    ids=["ridge", "swap", "newton"],
)
def test_results_equal_those_in_memory(form, estimator, target):
    features = X + np.array([0, 0, 1e3, 0])
    extras = {"sample_weight": np.arange(600) % 3, "sample_ids": np.arange(600) // 2}
    lazy = FORMS[form](features, target)
    ours = clone(estimator).fit(*lazy, **{k: frame(v) for k, v in extras.items()})
    theirs = clone(estimator).fit(features, target, **extras)
    for request in ({"idx": [5, 599]}, {"ids": [7, 150]}):
        ours.unlearn(**request), theirs.unlearn(**request)
        assert relative_error(ours, theirs) < 1e-5
    assert ours.n_samples_retained_ == 594
    assert "at the source" in ours.certificate_.assumptions[0]
    assert not theirs.certificate_.assumptions
    method = "predict_proba" if is_classifier(ours) else "predict"
    predicted = getattr(ours, method)(lazy[0])
    assert isinstance(predicted, da.Array)
    np.testing.assert_allclose(predicted.compute(), getattr(ours, method)(features))
    assert ours.score(*lazy) == pytest.approx(theirs.score(features, target))


@pytest.mark.parametrize(
    ("estimator", "width"),
    [
        (CoreSwapLogistic(), 4),
        (clone(NEWTON).set_params(class_weight="balanced"), 4),
        (CoreSwapRidge(alpha=0), 80),
        (CoreSwapRidge(), 2001),
        (NEWTON, 2001),
    ],
    ids=["exact logistic", "balanced", "singular", "wide ridge", "wide newton"],
)
def test_every_solver_runs_on_parts(estimator, width):
    X, _, y = table(12, width)
    ours = clone(estimator).fit(da.from_array(X, (6, -1)), y).unlearn(3)
    assert relative_error(ours, clone(estimator).fit(X, y).unlearn(3)) < 1e-4


def test_a_request_reads_only_its_parts(files):
    model = CoreSwapRidge().fit(files.X, files.y)
    files.reads()
    model.unlearn([3, 4, 250])
    assert files.parts_read() == [0, 2]
    files.write(without=[3, 4, 250])
    model.unlearn(251)
    assert files.parts_read() == [2]
    assert_refit(model, [3, 4, 250, 251])


def test_newton_makes_a_pass_only_when_its_bound_calls_for_one(tmp_path):
    X, _, y = table(30_000)
    files = Files(tmp_path, X, y)
    model = NewtonUnlearnLogistic().fit(files.X, files.y)
    files.reads()
    model.unlearn(3)
    assert files.parts_read() == [0]
    model.unlearn(np.flatnonzero(y[:4000] == 1), errors="ignore")
    assert set(files.parts_read()) == set(range(6))


def test_predictions_are_lazy_and_keep_the_weights_of_their_time(files):
    model = CoreSwapRidge().fit(X, y)
    expected, lazy = model.predict(X), model.predict(files.X)
    assert not files.reads()
    assert X[0].tobytes() not in pickle.dumps(dict(lazy.dask))
    model.unlearn(range(300))
    np.testing.assert_allclose(lazy.compute(), expected)


@pytest.mark.parametrize("seed", range(4))
def test_it_carries_on_whenever_and_however_the_source_deletes(files, seed):
    rng = np.random.default_rng(seed)
    model, gone, dropped = CoreSwapRidge().fit(files.X, files.y), [], []
    for _ in range(10):
        request = rng.choice(np.setdiff1d(range(95, 125), gone), 2, replace=False)
        gone = [*gone, *request]
        # Some go before their request, some long after, and some are only blanked.
        candidates = gone if rng.random() < 0.3 else gone[:-2]
        dropped += [row for row in candidates if rng.random() < 0.3]
        files.rows[[row for row in candidates if rng.random() < 0.3]] = np.nan
        files.write(without=dropped)
        assert_refit(model.unlearn(request), gone)
        if rng.random() < 0.3:
            model = reloaded(model).attach(files.X, files.y)
    assert_refit(model.purge(), gone)


def test_rows_that_are_already_gone_must_all_be_named(files):
    model = CoreSwapRidge().fit(files.X, files.y)
    files.write(without=[7, 420])
    assert_refused(model, 7, match=r"in parts 4\).*Name every missing row")
    assert_refit(model.unlearn([7, 420]), [7, 420])


def test_a_part_whose_file_is_gone(files):
    model = CoreSwapRidge().fit(files.X, files.y)
    files.path(1).unlink()
    assert_refused(model, range(100, 199), FileNotFoundError, "1.npy")
    assert_refit(
        model.unlearn(range(100, 200)).unlearn(0).purge(), [0, *range(100, 200)]
    )


CHANGES = {
    "feature": lambda rows: rows + 1e-15 * (rows == rows[9, 1]),
    "target": lambda rows: np.where(rows == rows[9, -1], 1 - rows, rows),
    "order": lambda rows: rows[[1, 0, *range(2, 100)]],
    "columns": lambda rows: rows[:, [1, 0, 2, 3, 4]],
    "row lost": lambda rows: rows[1:],
    "row added": lambda rows: rows[[*range(100), 5]],
    "row added for a deleted one": lambda rows: rows[[*range(50), *range(51, 100), 5]],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "estimator", [CoreSwapRidge(), NEWTON], ids=["ridge", "newton"]
)
def test_any_other_change_is_refused(tmp_path, estimator, change):
    files = Files(tmp_path, X, labels, n_parts=6)
    model = clone(estimator).fit(files.X, files.y).unlearn(50)
    np.save(files.path(0), CHANGES[change](files.rows[:100]))
    assert_refused(model, 20)
    assert_refused(reloaded(model).attach(files.X, files.y), 599)
    files.write()
    expected = clone(estimator).fit(X, labels).unlearn(50).unlearn(20)
    assert relative_error(model.unlearn(20), expected) < 1e-5


def test_a_changed_row_of_the_request_is_not_subtracted(files):
    model = CoreSwapRidge().fit(files.X, files.y)
    files.rows[7] += 1
    files.write()
    assert_refit(model.unlearn(7), [7])


def test_a_large_request_brings_no_rows_to_the_client(files, monkeypatch):
    model = CoreSwapRidge().fit(files.X, files.y)
    monkeypatch.setattr(_remote, "_MAX_FETCHED_VALUES", 39)
    monkeypatch.delattr(_remote.RemoteRows, "_take")
    assert_refit(model.unlearn(range(10)), range(10))


def test_a_saved_model_holds_no_graph_and_nothing_of_deleted_rows():
    lazy = da.from_array(X, (100, -1))
    model = CoreSwapRidge().fit(lazy, y).unlearn(7)
    saved = pickle.dumps(model)
    assert b"dask." not in saved and lazy.name.encode() not in saved
    assert not any(value.tobytes() in saved for value in np.r_[X.ravel(), y])
    marks = fingerprints(X, y, None)
    assert [i for i, mark in enumerate(marks) if mark.tobytes() not in saved] == [7]
    assert model.certificate_.covers == "estimator"
    assert model._rows._fetched is None

    model = pickle.loads(saved)
    assert model.certificate_.matches(model)
    assert_refused(model, 8, match=r"attach\(X, y\)")
    moved = frame(np.delete(X, 7, axis=0), 5), np.delete(y, 7)
    assert_refit(model.attach(*moved).unlearn(8).unlearn(599), [7, 8, 599])


def test_skops():
    io = pytest.importorskip("skops.io")
    saved = io.dumps(CoreSwapRidge().fit(frame(X), y))
    (trusted,) = io.get_untrusted_types(data=saved)
    assert_refit(io.loads(saved, [trusted]).attach(frame(X), y).unlearn(0), [0])


def test_a_vanished_label_leaves_no_trace():
    names = np.where(labels == 1, "yes", "no").astype(object)
    names[7] = "a rare diagnosis"
    model = clone(NEWTON).fit(frame(X), frame(names)).unlearn(7).unlearn(8)
    assert model.classes_.tolist() == ["no", "yes"]
    assert b"rare" not in pickle.dumps(model)
    expected = clone(NEWTON).fit(X, names).unlearn(7).unlearn(8)
    assert relative_error(model, expected) < 1e-5
    assert (model.predict(frame(X)).compute() == expected.predict(X)).all()


def test_parquet_files_that_are_rewritten(tmp_path):
    pytest.importorskip("pyarrow")
    whole = pd.DataFrame(X, columns=list("abcd")).assign(y=y, other=0)
    for part in range(12):
        whole[part * 50 : part * 50 + 50].to_parquet(tmp_path / f"{part:02}.parquet")
    lazy = dd.read_parquet(tmp_path)
    model = CoreSwapRidge().fit(lazy[list("abcd")], lazy["y"]).unlearn(60)
    assert model.feature_names_in_.tolist() == list("abcd")
    whole[50:100].drop(60).to_parquet(tmp_path / "01.parquet")
    assert_refit(model.unlearn(61).purge(), [60, 61])
    expected = model.score(whole[list("abcd")].drop(60), whole["y"].drop(60))
    assert model.score(lazy[list("abcd")], lazy["y"]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="feature names"):
        model.attach(lazy[list("bacd")], lazy["y"])
    assert_refused(model, lazy.index, match="need not be positions")


def test_pandas_data_in_the_order_before_from_pandas_sorted_it_is_refused():
    whole = pd.DataFrame(X, columns=list("abcd")).assign(y=y, id=range(600))
    mixed = whole.sample(frac=1, random_state=0)
    lazy = dd.from_pandas(mixed, 3)
    features, unsorted = lazy[list("abcd")], dd.from_pandas(mixed, 3, sort=False)
    for target, ids in [(mixed.y, None), (lazy.y, mixed.id), (lazy.y, unsorted.id)]:
        with pytest.raises(ValueError, match="another order"):
            CoreSwapRidge().fit(features, target, sample_ids=ids)
    model = CoreSwapRidge().fit(features, whole.y, sample_ids=whole.id)
    assert_refused(model, mixed.id == 7, match="another order")
    assert_refit(model.unlearn(whole.id == 7).unlearn(ids=8), [7, 8])


def labelled(index):
    """Return a table with this index, and that table as ``from_pandas`` sorts it."""
    whole = pd.DataFrame(X, index, list("abcd")).assign(y=y, w=1.0 + y**2)
    mixed = whole.sample(frac=1, random_state=0)
    return whole, mixed, dd.from_pandas(mixed, 3)


@pytest.mark.parametrize(
    "index",
    [
        np.arange(600) * 7,
        [f"c-{row:03}" for row in range(600)],
        pd.date_range("2020", periods=600),
    ],
    ids=["gaps", "strings", "dates"],
)
def test_masks_are_checked_against_the_index_of_dask_data(index):
    whole, mixed, lazy = labelled(index)
    for table_, mask in ((lazy, whole), (lazy, lazy), (whole, lazy)):
        model = CoreSwapRidge().fit(table_[list("abcd")], table_.y)
        for wrong in (mixed, dd.from_pandas(mixed, 2, sort=False)):
            assert_refused(model, wrong.y == y[7], match="another order")
        assert_refit(model.unlearn(mask.y == y[7]), [7])
    model = reloaded(CoreSwapRidge().fit(lazy[list("abcd")], lazy.y))
    with pytest.warns(UserWarning, match="no longer check"):
        model.attach(lazy[list("abcd")], lazy.y).unlearn(whole.y == y[7])


@pytest.mark.filterwarnings("error::UserWarning")
def test_parts_that_each_count_from_zero():
    whole, mixed, lazy = labelled(range(600))
    lazy = lazy.reset_index(drop=True)
    model = CoreSwapRidge().fit(lazy[list("abcd")], lazy.y)
    assert_refused(model, mixed.y == y[7], match="another order")
    assert_refit(model.unlearn(whole.y == y[7]).unlearn(lazy.y == y[8]), [7, 8])


def test_targets_weights_and_ids_in_another_order_are_refused_everywhere():
    whole, mixed, lazy = labelled(np.arange(600) * 7)
    features = lazy[list("abcd")]
    model = CoreSwapRidge().fit(features, lazy.y, lazy.w)
    for wrong in (mixed, dd.from_pandas(mixed, 3, sort=False)):
        for method in (CoreSwapRidge().fit, model.score, model.attach):
            for name, given in (
                ("y", (wrong.y, lazy.w)),
                ("sample_weight", (lazy.y, wrong.w)),
            ):
                with pytest.raises(ValueError, match=f"^{name} has .* another order"):
                    method(features, *given)
    rows = whole[list("abcd")]
    expected = Ridge().fit(rows, y, whole.w).score(rows, y, whole.w)
    for right in (whole, lazy):
        assert model.score(features, right.y, right.w) == pytest.approx(expected)
    # Neither has known divisions, and no two parts have the same labels.
    first, second = (dd.from_pandas(t, 3, sort=False) for t in (mixed, mixed[::-1]))
    with pytest.raises(ValueError, match="another order"):
        CoreSwapRidge().fit(first[list("abcd")], second.y)
    with pytest.raises(ValueError, match="another order"):
        model.score(mixed[list("abcd")], lazy.y)
    with pytest.raises(ValueError, match="another order"):
        CoreSwapRidge().fit(mixed, mixed.y, sample_ids=lazy.index.to_series())
    with pytest.warns(UserWarning, match="sample_ids holds the index labels"):
        CoreSwapRidge().fit(features, lazy.y, sample_ids=mixed.index)


def test_a_dask_column_of_ids_given_as_positions():
    lazy = labelled(range(600))[2]
    lazy = lazy.assign(customer=lazy.index.to_series() + 1)
    model = CoreSwapRidge().fit(lazy[list("abcd")], lazy.y, sample_ids=lazy.customer)
    with pytest.warns(UserWarning, match="seems to hold ids"):
        model.unlearn(lazy.customer[lazy.customer == 5])


def test_rows_targets_and_ids_stay_paired_through_a_shuffle():
    whole = pd.DataFrame(X, columns=list("abcd")).assign(y=y, id=range(600))
    lazy = dd.from_pandas(whole, 12).shuffle("id").reset_index(drop=True)
    # One pass only: the next may come in another order, which would be refused.
    columns = {"X": Remote(lazy[list("abcd")], has_labels=False), "y": lazy.y}
    rows = _remote.RemoteRows.of(Batch.of(columns, lazy.id))
    expected = fingerprints(X, y, None)[rows.ids(rows.positions())]
    assert (rows.fingerprints() == expected).all()


def test_empty_parts_take_no_positions():
    whole = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=y), 6)
    some = whole.map_partitions(lambda part: part[part.index // 100 % 2 == 1])
    model = CoreSwapRidge().fit(some[list("abcd")], some["y"]).unlearn([0, 100])
    assert_refit(model, [*range(101), *range(200, 301), *range(400, 500)])
    assert len(model.predict(some[list("abcd")]).compute()) == 300


@pytest.mark.parametrize("method", ["partial_fit", "correct"])
@pytest.mark.parametrize("form", [np.asarray, da.from_array])
@pytest.mark.parametrize("model", [CoreSwapRidge(), CoreSwapLogistic(), NEWTON])
def test_it_refuses_to_add_or_correct_rows(model, form, method):
    target = labels if is_classifier(model) else y
    model = clone(model).fit(frame(X), frame(target), sample_ids=np.arange(len(y)))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="refers to Dask data, so it cannot take more"):
        getattr(model, method)(form(X[:9]), form(target[:9]), sample_ids=np.arange(9))
    assert pickle.dumps(model) == before
    assert model.unlearn(0).n_samples_retained_ == len(y) - 1


def test_a_model_in_memory_refuses_to_add_dask_rows():
    model = CoreSwapRidge().fit(X, y)
    with pytest.raises(ValueError, match="in memory, so it takes no Dask data"):
        model.partial_fit(da.from_array(X), da.from_array(y))
    assert_refit(model.unlearn(0), [0])


def test_with_no_rows_kept_it_lets_go_of_the_source(files):
    model = CoreSwapRidge(keep_data=False).fit(files.X, files.y)
    model.partial_fit(files.X, files.y)
    files.reads()
    assert_refit(model.unlearn(range(601), X=X, y=y), [0])
    assert not files.reads() and not model.certificate_.assumptions


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((frame(np.where(X > 3, np.nan, X)), y), "X contains NaN"),
        ((frame(X), np.r_[y[1:], np.inf]), "y contains infinity"),
        ((frame(X), y[1:]), "inconsistent numbers"),
        ((frame(X), frame(y[1:])), "same Dask collection"),
        ((frame(X), None), "requires y"),
        ((frame(X), y, -np.ones(600)), "non-negative"),
        ((frame(y), y), "2 dimensions"),
        ((frame(X), frame(y).map_partitions(lambda s: s[::-1])), "another order"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        CoreSwapRidge().fit(*arguments)


def test_bad_labels_and_bad_attachments():
    with pytest.raises(ValueError, match="continuous"):
        NewtonUnlearnLogistic().fit(frame(X), y)
    with pytest.raises(ValueError, match="Only a model that refers"):
        CoreSwapRidge().fit(X, y).attach(frame(X), y)
    model = CoreSwapRidge().fit(frame(X), y, sample_weight=2.0)
    with pytest.raises(TypeError, match="must be a Dask"):
        model.attach(X, y)
    with pytest.raises(ValueError, match="with sample_weight"):
        model.attach(frame(X), y)


def test_dask_is_not_imported_until_it_is_used():
    code = (
        "import sys, skunlearn;"
        "skunlearn.CoreSwapRidge().fit([[0], [1]], [0, 1]).unlearn(0).predict([[2]]);"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
