"""The one request path: validate, compute, certify, commit.

All work is done on a *draft*, a shallow copy of the estimator, which is swapped in
whole at the end. A subclass therefore rebinds its attributes and never changes one
in place. It implements:

``fit(X, y, ...)``
    One line under ``_fit_context``: ``return self._fit_afresh(X, y, ...)``.
``_learn(X, y, ...) -> Guarantee``
    Fits, and sets ``self._rows`` to a ``Rows``, or to a ``Tally`` if it keeps none.
``_forget(request) -> Guarantee``
    Updates the model. ``self._rows`` already leaves out ``request.positions``,
    though they can still be read.
``_relearn(request)``
    The same, after a pipeline has replaced the features of every retained row, so
    that nothing learned from the old ones may be used. By default, ``_forget``
    without the cache.
``_predictive_state()`` and ``_export()``
    What ``predict`` depends on, and a model that holds only that.

Noise comes from ``self._generator()``. Whatever depends on a deleted row, or is
not released, goes in ``self._cache``, which is None after a load or ``purge()``.
"""

from __future__ import annotations

import threading
import weakref
from datetime import datetime, timezone
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from ._compat import SETTINGS
from ._digest import DIGEST_VERSION, model_digest
from ._nested import for_serving
from ._random import generator, seed_from
from ._rows import Request, Rows, check_aligned, restore
from ._saving import boolean_keys, mend_boolean_keys, new_parameters, off_disk
from ._state import shallow_copy
from ._version import __version__
from .certificate import Certificate
from .certificate import _Guarantee as Guarantee

__all__: list[str] = []

Self = TypeVar("Self", bound="BaseUnlearner")

_FORMAT = 2
_MAX_REQUEST_ID_LENGTH = 10_000

# Kept apart from the estimators, since a lock cannot be copied or saved.
_LOCKS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class BaseUnlearner(BaseEstimator):
    """What every estimator that forgets has in common."""

    __metadata_request__fit = {"sample_ids": True}

    history_: list[Certificate]
    _rows: Any
    _cache: Any
    # Counts releases, so that each draws other noise from one seed.
    _release: int
    # Whether a pipeline holds the raw rows, and so must be the one to delete them.
    _is_step = False

    @property
    def certificate_(self) -> Certificate:
        """The certificate of the latest fit or request."""
        self._check_fitted()
        return self.history_[-1]

    @property
    def n_samples_retained_(self) -> int | None:
        """The number of rows left, or None if a model without ids cannot know."""
        self._check_fitted()
        return self._rows.n_retained

    def unlearn(
        self: Self,
        idx: Any = None,
        *,
        ids: Any = None,
        errors: str = "raise",
        request_id: str | int | None = None,
    ) -> Self:
        """Delete rows, update the model, and issue a certificate.

        After an error or an interrupt, the estimator is either as it was or fully
        updated. An empty request changes nothing. The parameters that apply are
        those that ``fit`` saw.

        Parameters
        ----------
        idx : int, sequence of int or boolean mask, default=None
            Positions in the data given to ``fit``. They are never renumbered.
        ids : str, int, UUID or a sequence of them, default=None
            Values of the ``sample_ids`` given to ``fit``. Every row of each id is
            deleted. Give exactly one of ``idx`` and ``ids``.
        errors : {"raise", "ignore"}, default="raise"
            What to do about unknown ids and rows that are already deleted.
        request_id : str or int, default=None
            Your reference for the request, such as a ticket number. It is kept in
            the certificate, so it should not identify the person.

        Returns
        -------
        self : object
            The updated estimator.
        """
        with self._lock():
            draft = self._draft_request(idx, ids, errors, request_id)
            if draft is not None:
                self._commit(draft)
        return self

    def export(self) -> Any:
        """Return a model for serving, with no rows, ids, caches or seed.

        Returns
        -------
        estimator
            A model that predicts the same: a plain scikit-learn estimator, where an
            equivalent exists.
        """
        with self._lock():
            self._check_fitted()
            exported = for_serving(self)
            self._check_export(exported)
        return exported

    def purge(self: Self) -> Self:
        """Drop the caches in memory, which can tell something of deleted rows.

        A saved model never has them. The next request rebuilds what it needs.
        Weights that are certified exact are recomputed from the retained rows. That
        almost always gives the same bits. If not, ``certificate_`` has the new digest.

        Returns
        -------
        self : object
        """
        with self._lock():
            self._check_in_charge()
            self._commit(self._draft_purge())
        return self

    # What a subclass supplies

    def _learn(self, *args: Any, **kwargs: Any) -> Guarantee:
        raise NotImplementedError

    def _forget(self, request: Request) -> Guarantee:
        raise NotImplementedError

    def _relearn(self, request: Request) -> Guarantee:
        return self._forget(request)

    def _read_features(self, X: Any) -> Any:
        """Validate new features as ``fit`` does, and return what it would store."""
        return validate_data(self, X, skip_check_array=True)

    def _predictive_state(self) -> Any:
        raise NotImplementedError

    def _export(self) -> Any:
        raise NotImplementedError

    def _check_export(self, exported: Any) -> None:
        """Warn or raise if the export needs training rows to work."""

    def _template(self) -> Any:
        """Return what an export has in the place of this one, if it is unfitted."""
        if vars(self).get("random_state") is None:
            return self
        unseeded = shallow_copy(self)
        unseeded.random_state = None
        return unseeded

    def _migrate(self, saved_format: int) -> None:
        """Bring a fitted state that was saved in an older format up to date."""

    def _recompute(self) -> None:
        """Clear rounding traces of deleted rows from exact weights, in ``purge``."""

    def _as_saved(self) -> BaseUnlearner:
        """Return a copy without whatever else a saved model must not hold."""
        return self

    def _possible_swap(self) -> Guarantee | None:
        """Return the terms of a core swap, if fewer features would have led to one."""
        return None

    def _digest(self) -> str:
        return model_digest(self)

    def _keeps_rows(self) -> bool:
        """Tell whether the fitted estimator holds its rows, and so can refit."""
        return isinstance(self._rows, Rows) and ("X" in self._rows or self._is_step)

    def _is_seeded(self) -> bool:
        return self._seed is not None

    def _erase(self) -> None:
        """Overwrite what a request deletes. It must be safe to run again."""
        self._rows.erase()

    # What a subclass uses

    def _fit_afresh(self: Self, X: Any, *args: Any, **kwargs: Any) -> Self:
        """Run ``_learn`` on a blank draft, so that a failed fit changes nothing."""
        with self._lock():
            created = _now()
            check_aligned(X, **kwargs)
            draft = shallow_copy(self)
            params = self.get_params(deep=False)
            draft.__dict__ = {
                name: value
                for name, value in vars(self).items()
                if name in params or name in SETTINGS or not _is_state(name)
            }
            draft._seed = seed_from(params.get("random_state"))
            draft._fit_params = self._snapshot(params)
            draft._release = 0
            draft._cache = None
            draft.history_ = []
            guarantee = draft._learn(X, *args, **kwargs)
            draft._rows.note_index(X, *args, **kwargs)
            draft._certify(guarantee, 0, None, created)
            self._commit(draft)
        return self

    def _generator(self, purpose: str = "noise") -> np.random.Generator:
        """Return this release's random stream. Ask once for each purpose."""
        return generator(self._seed, f"{type(self).__name__} {purpose}", self._release)

    def _stream(self) -> tuple[str, int] | None:
        """Return what two fitted estimators have in common if they share noise."""
        return None if self._seed is None else (type(self).__name__, self._seed)

    # The path itself

    def _lock(self) -> Any:
        return _LOCKS.setdefault(self, threading.RLock())

    def _check_fitted(self) -> None:
        if "history_" not in vars(self):
            message = (
                "This %(name)s instance is not fitted yet, or is an export, which has "
                "no rows or certificates. Call 'fit' first, or use the model that it "
                "came from."
            )
            check_is_fitted(self, "history_", msg=message)

    def _check_in_charge(self) -> None:
        self._check_fitted()
        if self._is_step:
            raise ValueError(
                f"This {type(self).__name__} is the last step of a skunlearn Pipeline, "
                "which holds the raw rows. Call this method on the pipeline."
            )

    def _snapshot(self, params: dict[str, Any]) -> dict[str, Any]:
        """Copy the parameters, which ``set_params`` could change under a request."""
        return {
            name: clone(value, safe=False)
            for name, value in params.items()
            if name != "random_state"
        }

    def _as_fitted(self: Self) -> Self:
        """Return a draft that has the parameters that ``fit`` saw."""
        draft = shallow_copy(self)
        draft.__dict__.update(self._fit_params)
        return draft

    def _take_params_from(self, original: BaseUnlearner) -> None:
        self.__dict__.update({name: vars(original)[name] for name in self._fit_params})

    def _draft_request(
        self: Self, idx: Any, ids: Any, errors: str, request_id: Any, **extra: Any
    ) -> Self | None:
        """Check a request and work it out. Return None if it is empty."""
        self._check_in_charge()
        if (idx is None) == (ids is None):
            raise ValueError("Give exactly one of idx (positions) and ids.")
        if errors not in ("raise", "ignore"):
            raise ValueError(f"errors must be 'raise' or 'ignore', got {errors!r}.")
        request_id = _check_request_id(request_id)
        request = self._rows.resolve(idx, ids, skip_unknown=errors == "ignore")
        return request and self._draft_without(request, request_id, **extra)

    def _draft_without(
        self: Self,
        request: Request,
        request_id: Any,
        features: Any = None,
        **extra: Any,
    ) -> Self:
        created = _now()  # before the work, whose length hints at the path that ran
        draft = self._as_fitted()
        draft._rows = self._rows.without(request)
        draft._release += 1
        if features is None:
            guarantee = draft._forget(request, **extra)
        else:
            draft._replace_features(features)
            guarantee = draft._relearn(request)
        n_removed = None if request.positions is None else len(request.positions)
        draft._certify(guarantee, n_removed, request_id, created)
        draft._take_params_from(self)
        return draft

    def _replace_features(self, X: Any) -> None:
        self._rows = self._rows.with_retained("X", self._read_features(X))
        self._cache = None

    def _draft_purge(self: Self) -> Self:
        draft = self._as_fitted()
        draft._rows = self._rows.scrubbed()
        draft._cache = None
        draft._recompute()
        draft._cache = None
        if self._is_intact():
            draft._amend(model_digest=draft._digest(), digest_version=DIGEST_VERSION)
        draft._take_params_from(self)
        return draft

    def _is_intact(self) -> bool:
        """Tell whether the model is as it was certified, and not edited since."""
        latest = self.certificate_
        if latest.digest_version != DIGEST_VERSION:
            return latest.matches(self)
        return self._digest() == latest.model_digest

    def _certify(
        self, guarantee: Guarantee, n_removed: int | None, request_id: Any, created: str
    ) -> None:
        n_retained = self._rows.n_retained
        seeded = guarantee.kind != "exact" and self._is_seeded()
        terms: dict[str, Any] = vars(guarantee) | {
            "epsilon": float(guarantee.epsilon),
            "delta": float(guarantee.delta),
            # The seed is saved, and whoever has it can subtract the noise.
            "covers": "weights" if seeded else guarantee.covers,
            "seeded": seeded,
        }
        record = {
            "n_removed": n_removed,
            "n_removed_total": n_retained and self._rows.n_total - n_retained,
            "n_retained": n_retained,
            "request_id": request_id,
            "model_digest": self._digest(),
            "digest_version": DIGEST_VERSION,
            "created": created,
            "version": __version__,
        }
        if self.history_ and self.history_[-1].kind == "exact":
            self._blur_history(guarantee)
        if self.history_:
            # With an old digest, refitting on candidate rows finds the deleted one.
            self._amend(model_digest=None)
        self.history_ = [*self.history_, Certificate._of(terms | record)]

    def _blur_history(self, latest: Guarantee) -> None:
        """Weaken earlier certificates whose kind could tell of the deleted rows.

        Whether the swap pays depends on the number of weights, and so on the classes
        and columns that the rows then had. An exact release meets its terms too.
        """
        weaker = latest if latest.kind == "pure" else self._possible_swap()
        if weaker is None:
            return
        terms = {n: vars(weaker)[n] for n in ("kind", "mechanism")}
        terms["epsilon"] = float(weaker.epsilon)
        if self._is_seeded():
            terms |= {"seeded": True, "covers": "weights"}
        self.history_ = [
            Certificate._of(vars(old) | terms) if old.kind == "exact" else old
            for old in self.history_
        ]

    def _amend(self, **changes: Any) -> None:
        """Change fields of the latest certificate."""
        latest = Certificate._of(vars(self.history_[-1]) | changes)
        self.history_ = [*self.history_[:-1], latest]

    def _commit(self, draft: BaseUnlearner) -> None:
        """Become the draft. Once begun, this runs to its end even if interrupted."""
        try:
            self.__dict__ = draft.__dict__
            self._erase()
        except KeyboardInterrupt:
            self._commit(draft)
            raise
        except BaseException:
            self._erase()
            raise

    # Saving

    def __getstate__(self) -> dict[str, Any]:
        with self._lock():
            state: dict[str, Any] = dict(vars(self._as_saved()), _format=_FORMAT)
            state["_boolean_keys"] = boolean_keys(self)
            if "history_" in state:
                state["history_"] = [entry.__getstate__() for entry in self.history_]
                state["_rows"] = state["_rows"].saved()
                state["_cache"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > _FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {state['_format']}, "
                f"which is newer than skunlearn {__version__} reads ({_FORMAT}). "
                "Upgrade skunlearn."
            )
        state = dict(state)
        saved_format, keys = state.pop("_format"), state.pop("_boolean_keys", [])
        added = new_parameters(type(self), state)
        if is_fitted := "history_" in state:
            state["history_"] = list(map(Certificate._from_record, state["history_"]))
            state["_rows"] = restore(state["_rows"])
            state["_fit_params"] = state["_fit_params"] | self._snapshot(added)
            state.pop("_row_order", None)
        self.__dict__.update(off_disk(state), **added)
        mend_boolean_keys(self, keys)
        if is_fitted and saved_format < _FORMAT:
            self._migrate(saved_format)


def _is_state(name: str) -> bool:
    return name.startswith("_") or name.endswith("_")


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _check_request_id(request_id: Any) -> str | int | None:
    if request_id is None:
        return None
    if isinstance(request_id, Integral) and not isinstance(request_id, bool):
        return int(request_id)
    if isinstance(request_id, str) and len(request_id) <= _MAX_REQUEST_ID_LENGTH:
        return str.__str__(request_id)
    raise ValueError(
        f"request_id must be an integer or a string of at most "
        f"{_MAX_REQUEST_ID_LENGTH:,} characters, got {request_id!r:.60}."
    )
