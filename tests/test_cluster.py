"""On a real cluster: two worker processes, on loopback, that these tests start."""

import os
import pickle
import time

import joblib
import numpy as np
import pytest
from oracles import relative_error
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from skunlearn import (
    CoreSwapRidge,
    NewtonUnlearnLogistic,
    ShardedUnlearner,
    audit,
    unlearn,
)
from skunlearn.exceptions import PartialUnlearningWarning

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

from dask_sources import Files, table  # noqa: E402

X, y, labels = table()


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return cluster


def refit_without(gone):
    return Ridge().fit(np.delete(X, gone, axis=0), np.delete(y, gone))


@pytest.mark.parametrize(
    ("estimator", "target", "tolerance"),
    [
        (CoreSwapRidge(), y, 1e-12),
        (NewtonUnlearnLogistic(noise=1e-3, random_state=0), labels, 1e-4),
    ],
    ids=["ridge", "newton"],
)
def test_results_equal_those_in_memory(client, tmp_path, estimator, target, tolerance):
    files = Files(tmp_path, X, target, n_parts=3)
    ours, theirs = (
        clone(estimator).fit(files.X, files.y),
        clone(estimator).fit(X, target),
    )
    assert relative_error(ours, theirs) < 1e-9
    files.write(without=[3])
    for request in ([3, 4], 500):
        assert (
            relative_error(ours.unlearn(request), theirs.unlearn(request)) < tolerance
        )
    assert {pid for _, pid in files.reads()} <= set(client.run(os.getpid).values())


def test_frames_that_live_on_the_workers(client):
    whole = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    lazy = client.persist(dd.from_pandas(whole, npartitions=4))
    features = lazy.drop(columns="y")
    model = CoreSwapRidge().fit(features, lazy["y"], sample_ids=lazy.index)
    assert relative_error(model.unlearn(ids=[9, 400]), refit_without([9, 400])) < 1e-9
    expected = refit_without([9, 400]).score(X, y)
    assert model.score(features, lazy["y"]) == pytest.approx(expected)


def test_arrays_that_live_on_the_workers(client):
    lazy = client.persist(da.from_array(X, (200, 2)))
    model = CoreSwapRidge().fit(lazy, y).unlearn(9)
    assert relative_error(model, refit_without(9)) < 1e-9


def test_little_but_fingerprints_comes_to_the_client(client, monkeypatch):
    received, gather = [], client.gather

    def counting(*args, **kwargs):
        results = gather(*args, **kwargs)
        received.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(client, "gather", counting)
    lazy = da.random.default_rng(0).random((40_000, 30), chunks=(10_000, 30))
    CoreSwapRidge().fit(lazy, lazy.sum(axis=1)).unlearn([1, 39_999])
    assert 8 * 40_000 < sum(received) < 12 * 40_000


def on_dask(client, action):
    """Return the result under joblib's Dask backend, having seen tasks run there."""
    with (
        distributed.get_task_stream(client) as tasks,
        joblib.parallel_config(backend="dask"),
    ):
        result = action(n_jobs=2)
    assert tasks.data
    return result


def test_shards_on_the_dask_backend(client):
    def predictions(n_jobs):
        model = ShardedUnlearner(Ridge(), n_shards=3, n_jobs=n_jobs)
        model.fit(X, y).unlearn(range(20))
        assert model.certificate_.matches(model)
        return model.predict(X)

    np.testing.assert_allclose(on_dask(client, predictions), predictions(None))


def test_a_search_on_the_dask_backend(client):
    def search(n_jobs):
        grid = {"alpha": [1, 100]}
        return GridSearchCV(CoreSwapRidge(), grid, cv=2, n_jobs=n_jobs).fit(X, y)

    ours, theirs = on_dask(client, search), search(None)
    np.testing.assert_allclose(
        *(s.cv_results_["mean_test_score"] for s in (ours, theirs))
    )
    with pytest.warns(PartialUnlearningWarning):
        unlearn(ours, 5)
    assert relative_error(ours.best_estimator_, refit_without(5)) < 1e-9


HELD_OUT = {"X_test": X[300:], "y_test": labels[300:]}


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (audit.compare_to_retrain, {"n_repeats": 3, **HELD_OUT}),
        (audit.membership_inference, HELD_OUT),
        (audit.empirical_epsilon, {"n_runs": 20}),
    ],
    ids=["compare", "membership", "epsilon"],
)
def test_audits_on_the_dask_backend(client, function, options):
    def report(n_jobs):
        arguments = NewtonUnlearnLogistic(), X[:300], labels[:300], np.arange(50)
        return str(function(*arguments, n_jobs=n_jobs, random_state=0, **options))

    assert on_dask(client, report) == report(None)


def test_a_worker_dies_in_the_middle_of_a_request(client, tmp_path, monkeypatch):
    files = Files(tmp_path, X, y, n_parts=3)
    model = CoreSwapRidge().fit(files.X, files.y)
    files.reads()

    # The scheduler runs the task again, and the row is subtracted once.
    (tmp_path / "die").touch()
    model.unlearn(7)
    assert len({pid for _, pid in files.reads()}) == 2
    assert relative_error(model, refit_without(7)) < 1e-9

    # The scheduler gives up, and the request can be made again.
    before = pickle.dumps(model)
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    (tmp_path / "die").touch()
    with pytest.raises(distributed.KilledWorker):
        model.unlearn(8)
    assert pickle.dumps(model) == before
    deadline = time.monotonic() + 60
    while client.cluster.scheduler.tasks and time.monotonic() < deadline:
        time.sleep(0.01)  # until it forgets the failed task, Dask repeats the error
    assert relative_error(model.unlearn(8), refit_without([7, 8])) < 1e-9
