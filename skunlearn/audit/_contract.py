"""The contract of an unlearner, as checks that each take an unfitted estimator."""

from __future__ import annotations

import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ._changes import check_correct, check_partial_fit
from ._epsilon import empirical_epsilon
from ._problem import N_ROWS, Problem, require
from ._residue import find_residue
from ._runs import reseeded
from ._saved import saved_values
from ._two_worlds import check_two_worlds

# With these, a perfect attack shows an epsilon of 1.7.
_N_RUNS, _CONFIDENCE, _TESTABLE_EPSILON = 64, 0.99, 1.7


def _refuses(model: Any, what: str, *args: Any, **kwargs: Any) -> None:
    try:
        model.unlearn(*args, **kwargs)
    except ValueError:
        return
    raise AssertionError(f"unlearn must raise ValueError for {what}.")


def _keeps_no_ids(model: Any) -> bool:
    """Tell whether this is a private model that has to accept any id."""
    probe = pickle.loads(pickle.dumps(model)).unlearn(ids="person-039")
    return probe.certificate_.kind == "private" and probe.certificate_.n_removed is None


def check_unfitted(estimator: Any) -> None:
    try:
        clone(estimator).unlearn([0])
    except NotFittedError:
        return
    raise AssertionError("unlearn before fit must raise NotFittedError.")


def check_certificates(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit()
    require(hasattr(model, "certificate_"), "fit must set certificate_.")
    require(model.certificate_.matches(model), "fit's certificate must match.")
    require(model.unlearn([2, 3]) is model, "unlearn must return self.")
    latest = model.unlearn([4, 5], request_id="T-1").certificate_
    counts = latest.n_removed, latest.n_removed_total, latest.n_retained
    require(counts == (2, 4, N_ROWS - 4), f"The counts are wrong: {counts}.")
    require(model.n_samples_retained_ == N_ROWS - 4, "n_samples_retained_ is wrong.")
    require(latest.request_id == "T-1", "The certificate must hold the request_id.")
    require(
        len(model.history_) == 3 and model.history_[-1] == latest,
        "history_ must hold one certificate for the fit and one for each request.",
    )
    require(
        not any(earlier.model_digest for earlier in model.history_[:-1]),
        "A request must erase the earlier digests, which can identify a deleted row.",
    )
    require(latest.matches(model), "The latest certificate must match the model.")
    other = problem.fit(seed=1, without=range(40))
    require(not latest.matches(other), "A certificate must match no other model.")
    require(latest.from_json(latest.to_json()) == latest, "JSON must round-trip.")


def check_request_forms_agree(estimator: Any) -> None:
    problem = Problem(estimator)
    reference = problem.fit().unlearn([6, 7])
    forms: dict[str, dict[str, Any]] = {
        "a mask": {"idx": problem.ids == "person-003"},
        "repeated positions": {"idx": [7, 6, 7]},
        "whole floats": {"idx": np.array([6.0, 7.0])},
        "an id": {"ids": "person-003"},
    }
    for name, request in forms.items():
        model = problem.fit().unlearn(**request)
        counted = model.certificate_.n_removed == 2 or (
            "ids" in request and _keeps_no_ids(model)
        )
        require(
            counted and problem.agree(model, reference),
            f"A request by {name} must equal the same request by positions.",
        )


def check_positions_are_never_renumbered(estimator: Any) -> None:
    model = Problem(estimator).fit().unlearn([0, 1])
    _refuses(model, "a row that is already deleted", [0, 1])
    model.unlearn(np.arange(N_ROWS) >= N_ROWS - 2)
    _refuses(model, "a row that is already deleted", [N_ROWS - 2, N_ROWS - 1])


def check_empty_requests_change_nothing(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    before = problem.state(model)
    model.unlearn([]).unlearn(ids=[]).unlearn(np.zeros(N_ROWS, dtype=bool))
    model.unlearn([0, 1], errors="ignore")
    if not _keeps_no_ids(model):
        model.unlearn(ids=["person-000", "nobody"], errors="ignore")
    require(problem.state(model) == before, "An empty request changed the model.")


def check_bad_requests_change_nothing(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    bad: dict[str, dict[str, Any]] = {
        "neither idx nor ids": {},
        "both idx and ids": {"idx": [2, 3], "ids": "person-001"},
        "a negative position": {"idx": [2, 3, -1], "errors": "ignore"},
        "a position out of range": {"idx": [2, 3, N_ROWS], "errors": "ignore"},
        "a fractional position": {"idx": [2, 3.5]},
        "a missing position": {"idx": [2, np.nan]},
        "a short mask": {"idx": np.arange(N_ROWS - 2) > 75},
        "a deleted row among others": {"idx": [0, 1, 2, 3]},
        "every remaining row": {"idx": range(2, N_ROWS)},
        "a missing id": {"ids": ["person-001", None]},
        "an unknown value of errors": {"idx": [2, 3], "errors": "skip"},
    }
    if not _keeps_no_ids(model):
        bad["an unknown id"] = {"ids": ["person-001", "nobody"]}
        bad["an id of the wrong type"] = {"ids": [1], "errors": "ignore"}
    with suppress(ImportError):
        import pandas as pd

        bad["a pandas.Index as idx"] = {"idx": pd.Index([2, 3])}

    before = problem.state(model)
    for what, request in bad.items():
        _refuses(model, what, **request)
        require(problem.state(model) == before, f"Refusing {what} changed the model.")
    expected = problem.fit().unlearn([0, 1]).unlearn([2, 3])
    require(
        problem.agree(model.unlearn([2, 3]), expected),
        "A refused request changed what the next one does.",
    )


def check_owns_its_rows(estimator: Any) -> None:
    problem, untouched = Problem(estimator), Problem(estimator)
    model = reseeded(estimator, 0).fit(problem.X, problem.y, **problem.params)
    model.unlearn([0, 1])
    require(
        all(
            np.array_equal(getattr(problem, name), getattr(untouched, name))
            for name in ("X", "y", "ids")
        ),
        "The caller's arrays were written to.",
    )
    problem.X[:] = 0
    expected = untouched.fit().unlearn([0, 1]).unlearn([2, 3])
    require(
        untouched.agree(model.unlearn([2, 3]), expected),
        "The model shares memory with the caller's X.",
    )


def check_leaves_no_residue(estimator: Any) -> None:
    problem = Problem(estimator)
    # The extremes, which a scaler or a bound read from the data would remember.
    ids = np.unique(problem.ids[[*problem.X.argmax(axis=0), *problem.X.argmin(axis=0)]])
    gone = np.isin(problem.ids, ids)
    model = problem.fit().unlearn(ids=ids)
    found = find_residue(model, problem.X[gone], ids=ids, retained=problem.X[~gone])
    places = ", ".join(sorted({f"{r.path} ({r.kind})" for r in found}))
    require(not found, f"Deleted rows or ids are still saved, in {places}.")


def check_save_and_load(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    loaded = pickle.loads(pickle.dumps(model))
    require(problem.state(loaded) == problem.state(model), "Loading changed the model.")
    require(loaded.certificate_.matches(loaded), "The certificate no longer matches.")
    _refuses(loaded, "a row that was deleted before saving", [0, 1])
    loaded.unlearn([2, 3])
    require(loaded.certificate_.n_removed_total == 4, "The count was lost in saving.")
    if loaded.certificate_.kind == "exact":
        require(
            problem.agree(loaded, model.unlearn([2, 3])),
            "An exact request gives another result after a save and load.",
        )


def check_fit_starts_afresh(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1]).fit(problem.X, problem.y, **problem.params)
    require(
        len(model.history_) == 1
        and model.n_samples_retained_ == N_ROWS
        and problem.agree(model, problem.fit()),
        "A second fit must not remember the first, or its requests.",
    )


def check_export_and_purge(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    exported = model.export()
    require(problem.agree(exported, model), "export() must predict the same.")
    require(
        model.certificate_.matches(exported), "export() must match the certificate."
    )
    # A wrapped estimator, such as nearest neighbours, may predict from its rows.
    rows = problem.X[:2] if hasattr(estimator, "estimator") else problem.X
    found = find_residue(exported, rows, ids=problem.ids)
    require(not found, f"export() holds rows or ids: {found[:3]}.")
    model.purge()
    require(problem.agree(exported, model), "purge() must not change predictions.")
    require(model.certificate_.matches(model), "purge() broke the certificate.")
    require(
        model.certificate_.matches(model.export()),
        "After purge(), export() must match the certificate.",
    )
    require(model.unlearn([2, 3]).certificate_.n_removed == 2, "purge() lost rows.")


def check_noise_is_fresh(estimator: Any) -> None:
    problem = Problem(estimator)
    seeded = problem.fit().unlearn([0, 1]).certificate_
    if seeded.kind in ("exact", "none"):
        return
    require(
        seeded.seeded and seeded.covers == "weights",
        "With a saved seed, the certificate must have seeded=True, covers='weights'.",
    )
    global_state, models = np.random.get_state(), []
    try:
        for _ in range(2):
            np.random.seed(0)
            models.append(problem.fit(seed=None).unlearn([0, 1]))
    finally:
        np.random.set_state(global_state)
    first, second = map(problem.behaviour, models)
    require(
        not np.array_equal(first, second),
        "Without a random_state, noise must come from the operating system.",
    )
    for path, value in saved_values(models[0]):
        require(
            not isinstance(value, np.random.Generator | np.random.RandomState),
            f"{path} is a generator, from which the noise can be drawn again.",
        )


def check_forgets_as_claimed(estimator: Any) -> None:
    problem = Problem(estimator)
    model = problem.fit().unlearn([0, 1]).unlearn([8, 9])
    claim = model.certificate_
    refit = problem.fit(without=[0, 1, 8, 9])
    is_random = not problem.agree(refit, problem.fit(seed=1, without=[0, 1, 8, 9]))
    if claim.kind == "exact" and not is_random:
        require(problem.agree(model, refit), "It claims exactness, but is no refit.")
    elif claim.epsilon < _TESTABLE_EPSILON:
        result = empirical_epsilon(
            estimator,
            problem.X,
            problem.y,
            n_runs=_N_RUNS,
            confidence=_CONFIDENCE,
            params=problem.params,
            random_state=0,
        )
        require(not result.exposed, str(result))


CHECKS = (
    check_unfitted,
    check_certificates,
    check_request_forms_agree,
    check_positions_are_never_renumbered,
    check_empty_requests_change_nothing,
    check_bad_requests_change_nothing,
    check_owns_its_rows,
    check_leaves_no_residue,
    check_two_worlds,
    check_save_and_load,
    check_fit_starts_afresh,
    check_export_and_purge,
    check_noise_is_fresh,
    check_forgets_as_claimed,
    check_partial_fit,
    check_correct,
)
