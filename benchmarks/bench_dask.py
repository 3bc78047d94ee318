"""Dask, and no rows kept.

The Dask cases have 50 columns of float64, in parts of 50,000 rows (20 MB). Two worker
processes have one thread and 2 GB each, and the client, with the scheduler, runs in a
fresh process. The rows are generated each time that a part is read, except in the
Parquet case. A request deletes one row, and its time is the median of 15. The refit is
the estimator's own `fit`. The bare pass is the least that a refit could do: it sums the
normal equations over the retained rows, and checks nothing.
"""

import multiprocessing
import re
import resource
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from skunlearn import CoreSwapRidge, NewtonUnlearnLogistic

from .harness import Figure, duration, seconds

N_ROWS, N_FEATURES, PART = 20_000_000, 50, 50_000
TRUTH = np.cos(np.arange(N_FEATURES))


def generate(block_id):
    """Return one part: the features, and then the target."""
    rows = np.random.default_rng(block_id[0]).random((PART, N_FEATURES + 1))
    rows[:, -1] += rows[:, :-1] @ TRUTH
    return rows


def generated(n_rows):
    import dask.array as da

    chunks = ((PART,) * (n_rows // PART), (N_FEATURES + 1,))
    return da.map_blocks(generate, chunks=chunks, meta=np.empty((0, 0)))


def write_parquet(folder, part):
    import pandas as pd

    names = [f"x{column}" for column in range(N_FEATURES)] + ["y"]
    frame = pd.DataFrame(generate((part,)), columns=names)
    frame.to_parquet(Path(folder, f"{part:05}.parquet"), use_dictionary=False)


def part_sums(rows, gone, block_id):
    own = gone[gone // PART == block_id[0]] % PART
    rows = np.delete(rows, own, axis=0) if len(own) else rows
    first = rows.sum(axis=0)[None]
    return np.block([[len(rows), first], [first.T, rows.T @ rows]])[None]


def bare_refit(table, gone):
    """Solve ridge regression with alpha 1, by hand."""
    size = N_FEATURES + 2
    sums = table.map_blocks(
        part_sums, gone, chunks=(1, size, size), new_axis=2, meta=np.empty((0, 0, 0))
    )
    sums = sums.sum(axis=0).compute()
    penalty = np.diag(np.r_[0, np.ones(N_FEATURES)])
    return np.linalg.solve(sums[:-1, :-1] + penalty, sums[:-1, -1])[1:]


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def fit_and_request(model, X, y, n_rows):
    """Return the times of a fit and of a request, and the deleted positions."""
    fit = seconds(lambda: model.fit(X, y))
    gone = np.random.default_rng(0).choice(n_rows, 15, replace=False)
    times = [seconds(lambda row=row: model.unlearn(row)) for row in gone]
    return fit, statistics.median(times), gone


def speed_up(case, fit, request, **target):
    detail = f"{duration(request)} against {duration(fit)}"
    return Figure(case, "refit ÷ request", fit / request, "×", detail=detail, **target)


def on_cluster(client, n_rows):
    import dask.dataframe as dd

    CoreSwapRidge().fit(generated(4 * PART)[:, :-1], generated(4 * PART)[:, -1])
    tenth, model = generated(n_rows // 10), CoreSwapRidge()
    small = fit_and_request(model, tenth[:, :-1], tenth[:, -1], n_rows // 10)
    yield speed_up(f"ridge, {n_rows // 10:,} rows", *small[:2])

    case, table = f"ridge, {n_rows:,} rows", generated(n_rows)
    fit, request, gone = fit_and_request(model, table[:, :-1], table[:, -1], n_rows)
    yield speed_up(case, fit, request, at_least=100)
    yield Figure(
        case,
        "fit time a row ÷ that at a tenth of the rows",
        fit / small[0] / 10,
        at_most=1.2,
        detail=f"{duration(fit)} against {duration(small[0])}",
    )
    expected = []
    bare = seconds(lambda: expected.append(bare_refit(table, gone)))
    yield Figure(
        case, "bare pass ÷ request", bare / request, "×", detail=duration(bare)
    )
    error = np.abs(model.coef_ - expected[0]).max() / np.abs(expected[0]).max()
    yield Figure(case, "relative difference from the bare pass", error, at_most=1e-9)

    model, labels = NewtonUnlearnLogistic(), tenth[:, -1] > (TRUTH.sum() + 1) / 2
    times = fit_and_request(model, tenth[:, :-1], labels, n_rows // 10)
    yield speed_up(f"Newton, {n_rows // 10:,} rows", *times[:2])

    with tempfile.TemporaryDirectory() as folder:
        parts = range(n_rows // 10 // PART)
        client.gather(client.map(write_parquet, [folder] * len(parts), parts))
        frame = dd.read_parquet(folder)
        X, y = frame.drop(columns="y"), frame["y"]
        times = fit_and_request(CoreSwapRidge(), X, y, n_rows // 10)
    yield speed_up(f"ridge, {n_rows // 10:,} rows in Parquet", *times[:2])

    case = "all Dask cases"
    yield Figure(case, "client's peak memory", peak_megabytes(), " MB", at_most=1000)
    workers = max(client.run(peak_megabytes).values())
    yield Figure(case, "a worker's peak memory", workers, " MB", at_most=2000)


def measure_dask(n_rows):
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        return list(on_cluster(client, n_rows))


def without_rows():
    rows = np.vstack([generate((part,)) for part in range(10)])
    X, y, case = rows[:, :-1], rows[:, -1], f"keep_data=False, {len(rows):,} rows"
    model = CoreSwapRidge(keep_data=False)
    fit = seconds(lambda: model.fit(X, y))
    leaving = iter(range(len(y)))

    def request():
        row = next(leaving)
        model.unlearn(row, X=X[[row]], y=y[[row]])

    yield speed_up(case, fit, seconds(request, repeat=15))
    arrival = seconds(lambda: model.partial_fit(X[:1], y[:1]), repeat=15)
    detail = duration(arrival)
    yield Figure(case, "refit ÷ adding a row", fit / arrival, "×", detail=detail)


def run(data):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        yield from fresh.submit(measure_dask, N_ROWS).result()
    yield from without_rows()
