"""The contract of an unlearner, as checks that each take an unfitted estimator."""

from __future__ import annotations

import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ._epsilon import empirical_epsilon
from ._observe import outputs_of, weights_of
from ._residue import find_residue
from ._runs import reseeded
from ._saved import saved_values

_N_ROWS = 80
# With these, a perfect attack shows an epsilon of 1.7.
_N_RUNS, _CONFIDENCE, _TESTABLE_EPSILON = 64, 0.99, 1.7


class _Problem:
    """A small data set that suits an estimator. Each id owns two rows."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        rng = np.random.default_rng(0)
        self.X = rng.normal(size=(_N_ROWS, 4)) / 2
        if get_tags(estimator).input_tags.positive_only:
            self.X = np.abs(self.X)
        signal = self.X @ [1.0, -1.0, 0.5, 0.0] + rng.normal(size=_N_ROWS) / 4
        self.y = signal if is_regressor(estimator) else None
        if is_classifier(estimator):
            self.y = (signal > np.median(signal)).astype(int)
        self.ids = np.array([f"person-{row // 2:03d}" for row in range(_N_ROWS)])
        self.params: dict[str, Any] = {"sample_ids": self.ids}
        if has_fit_parameter(estimator, "sensitive_features"):
            self.params["sensitive_features"] = np.arange(_N_ROWS) // 2 % 2

    def fit(self, seed: int | None = 0, without: Any = ()) -> Any:
        rows = np.delete(np.arange(_N_ROWS), list(without))
        params = {name: values[rows] for name, values in self.params.items()}
        y = None if self.y is None else self.y[rows]
        return reseeded(self.estimator, seed).fit(self.X[rows], y, **params)

    def behaviour(self, model: Any, like: Any = None) -> np.ndarray:
        outputs = outputs_of(model, self.X, like)
        seen = weights_of(model) if outputs is None else outputs
        _require(seen is not None, "The model has no predictions and no weights.")
        return np.asarray(seen)

    def agree(self, left: Any, right: Any) -> bool:
        a, b = self.behaviour(left, right), self.behaviour(right, left)
        return a.shape == b.shape and np.allclose(a, b, rtol=1e-5, atol=1e-6)

    def state(self, model: Any) -> Any:
        behaviour = self.behaviour(model).tobytes()
        return behaviour, list(model.history_), model.n_samples_retained_


def _require(condition: Any, message: str) -> None:
    if not condition:  # not an assert statement, which python -O would drop
        raise AssertionError(message)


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
    problem = _Problem(estimator)
    model = problem.fit()
    _require(model.certificate_.matches(model), "fit's certificate must match.")
    _require(model.unlearn([2, 3]) is model, "unlearn must return self.")
    latest = model.unlearn([4, 5], request_id="T-1").certificate_
    counts = latest.n_removed, latest.n_removed_total, latest.n_retained
    _require(counts == (2, 4, _N_ROWS - 4), f"The counts are wrong: {counts}.")
    _require(model.n_samples_retained_ == _N_ROWS - 4, "n_samples_retained_ is wrong.")
    _require(latest.request_id == "T-1", "The certificate must hold the request_id.")
    _require(
        len(model.history_) == 3 and model.history_[-1] == latest,
        "history_ must hold one certificate for the fit and one for each request.",
    )
    _require(
        not any(earlier.model_digest for earlier in model.history_[:-1]),
        "A request must erase the earlier digests, which can identify a deleted row.",
    )
    _require(latest.matches(model), "The latest certificate must match the model.")
    other = problem.fit(seed=1, without=range(40))
    _require(not latest.matches(other), "A certificate must match no other model.")
    _require(latest.from_json(latest.to_json()) == latest, "JSON must round-trip.")


def check_request_forms_agree(estimator: Any) -> None:
    problem = _Problem(estimator)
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
        _require(
            counted and problem.agree(model, reference),
            f"A request by {name} must equal the same request by positions.",
        )


def check_positions_are_never_renumbered(estimator: Any) -> None:
    model = _Problem(estimator).fit().unlearn([0, 1])
    _refuses(model, "a row that is already deleted", [0, 1])
    model.unlearn(np.arange(_N_ROWS) >= _N_ROWS - 2)
    _refuses(model, "a row that is already deleted", [_N_ROWS - 2, _N_ROWS - 1])


def check_empty_requests_change_nothing(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    before = problem.state(model)
    model.unlearn([]).unlearn(ids=[]).unlearn(np.zeros(_N_ROWS, dtype=bool))
    model.unlearn([0, 1], errors="ignore")
    if not _keeps_no_ids(model):
        model.unlearn(ids=["person-000", "nobody"], errors="ignore")
    _require(problem.state(model) == before, "An empty request changed the model.")


def check_bad_requests_change_nothing(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    bad: dict[str, dict[str, Any]] = {
        "neither idx nor ids": {},
        "both idx and ids": {"idx": [2, 3], "ids": "person-001"},
        "a negative position": {"idx": [2, 3, -1], "errors": "ignore"},
        "a position out of range": {"idx": [2, 3, _N_ROWS], "errors": "ignore"},
        "a fractional position": {"idx": [2, 3.5]},
        "a missing position": {"idx": [2, np.nan]},
        "a short mask": {"idx": np.arange(_N_ROWS - 2) > 75},
        "a deleted row among others": {"idx": [0, 1, 2, 3]},
        "every remaining row": {"idx": range(2, _N_ROWS)},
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
        _require(problem.state(model) == before, f"Refusing {what} changed the model.")
    expected = problem.fit().unlearn([0, 1]).unlearn([2, 3])
    _require(
        problem.agree(model.unlearn([2, 3]), expected),
        "A refused request changed what the next one does.",
    )


def check_owns_its_rows(estimator: Any) -> None:
    problem, untouched = _Problem(estimator), _Problem(estimator)
    model = reseeded(estimator, 0).fit(problem.X, problem.y, **problem.params)
    model.unlearn([0, 1])
    _require(
        all(
            np.array_equal(getattr(problem, name), getattr(untouched, name))
            for name in ("X", "y", "ids")
        ),
        "The caller's arrays were written to.",
    )
    problem.X[:] = 0
    expected = untouched.fit().unlearn([0, 1]).unlearn([2, 3])
    _require(
        untouched.agree(model.unlearn([2, 3]), expected),
        "The model shares memory with the caller's X.",
    )


def check_leaves_no_residue(estimator: Any) -> None:
    problem = _Problem(estimator)
    # The extremes, which a scaler or a bound read from the data would remember.
    ids = np.unique(problem.ids[[*problem.X.argmax(axis=0), *problem.X.argmin(axis=0)]])
    gone = np.isin(problem.ids, ids)
    model = problem.fit().unlearn(ids=ids)
    found = find_residue(model, problem.X[gone], ids=ids, retained=problem.X[~gone])
    places = ", ".join(sorted({f"{r.path} ({r.kind})" for r in found}))
    _require(not found, f"Deleted rows or ids are still saved, in {places}.")


def check_save_and_load(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    loaded = pickle.loads(pickle.dumps(model))
    _require(
        problem.state(loaded) == problem.state(model), "Loading changed the model."
    )
    _require(loaded.certificate_.matches(loaded), "The certificate no longer matches.")
    _refuses(loaded, "a row that was deleted before saving", [0, 1])
    loaded.unlearn([2, 3])
    _require(loaded.certificate_.n_removed_total == 4, "The count was lost in saving.")
    if loaded.certificate_.kind == "exact":
        _require(
            problem.agree(loaded, model.unlearn([2, 3])),
            "An exact request gives another result after a save and load.",
        )


def check_fit_starts_afresh(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1]).fit(problem.X, problem.y, **problem.params)
    _require(
        len(model.history_) == 1
        and model.n_samples_retained_ == _N_ROWS
        and problem.agree(model, problem.fit()),
        "A second fit must not remember the first, or its requests.",
    )


def check_export_and_purge(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1])
    exported = model.export()
    _require(problem.agree(exported, model), "export() must predict the same.")
    # A wrapped estimator, such as nearest neighbours, may predict from its rows.
    rows = problem.X[:2] if hasattr(estimator, "estimator") else problem.X
    found = find_residue(exported, rows, ids=problem.ids)
    _require(not found, f"export() holds rows or ids: {found[:3]}.")
    model.purge()
    _require(problem.agree(exported, model), "purge() must not change predictions.")
    _require(model.certificate_.matches(model), "purge() broke the certificate.")
    _require(model.unlearn([2, 3]).certificate_.n_removed == 2, "purge() lost rows.")


def check_noise_is_fresh(estimator: Any) -> None:
    problem = _Problem(estimator)
    seeded = problem.fit().unlearn([0, 1]).certificate_
    if seeded.kind in ("exact", "none"):
        return
    _require(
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
    _require(
        np.any(problem.behaviour(models[0]) != problem.behaviour(models[1])),
        "Without a random_state, noise must come from the operating system.",
    )
    for path, value in saved_values(models[0]):
        _require(
            not isinstance(value, np.random.Generator | np.random.RandomState),
            f"{path} is a generator, from which the noise can be drawn again.",
        )


def check_forgets_as_claimed(estimator: Any) -> None:
    problem = _Problem(estimator)
    model = problem.fit().unlearn([0, 1]).unlearn([8, 9])
    claim = model.certificate_
    refit = problem.fit(without=[0, 1, 8, 9])
    is_random = not problem.agree(refit, problem.fit(seed=1, without=[0, 1, 8, 9]))
    if claim.kind == "exact" and not is_random:
        _require(problem.agree(model, refit), "It claims exactness, but is no refit.")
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
        _require(not result.exposed, str(result))


CHECKS = (
    check_unfitted,
    check_certificates,
    check_request_forms_agree,
    check_positions_are_never_renumbered,
    check_empty_requests_change_nothing,
    check_bad_requests_change_nothing,
    check_owns_its_rows,
    check_leaves_no_residue,
    check_save_and_load,
    check_fit_starts_afresh,
    check_export_and_purge,
    check_noise_is_fresh,
    check_forgets_as_claimed,
)
