"""The one route by which every model is exported."""

from __future__ import annotations

from typing import Any

from sklearn.cross_decomposition import CCA, PLSCanonical, PLSRegression
from sklearn.ensemble import BaseEnsemble

from .._compat import CALLBACKS
from .._state import shallow_copy
from ._contents import copied
from ._kinds import is_estimator, is_sampler, is_search, is_unlearner
from ._settings import settings

_CALLBACK_PARAMETERS = ("callback", "callbacks")
# These keep a projection of every training row, and never read it.
_PLS = (CCA, PLSCanonical, PLSRegression)
_SCORES = frozenset({"x_scores_", "y_scores_", "_x_scores", "_y_scores"})
_CANDIDATES = ("param_grid", "param_distributions", "best_params_", "cv_results_")


def stand_in(part: Any) -> Any:
    """Return what an export has in the place of one part, which may be the part.

    The digest reads a model through this too, so an export matches its certificate.
    """
    if not is_estimator(part):
        return part
    if is_sampler(part):
        return "passthrough"
    if is_unlearner(part) and (served := part.__unlearning_served__()) is not part:
        return served
    state = vars(part)
    dropped = CALLBACKS | _SCORES if isinstance(part, _PLS) else CALLBACKS
    changed = {k: None for k in _CALLBACK_PARAMETERS if state.get(k) is not None}
    if is_search(part):
        changed |= _unseeded(part)
    elif isinstance(part, BaseEnsemble):
        # A weight for each row. With class_weight, it gives the row's label too.
        if state.get("_sample_weight") is not None:
            dropped |= {"_sample_weight"}
        if _holds_unlearner(part):  # whose noise follows from the ensemble's seeds
            dropped |= {"_seeds"}
            if state.get("random_state") is not None:
                changed["random_state"] = None
    if not changed and dropped.isdisjoint(state):
        return part
    bare = shallow_copy(part)
    bare.__dict__ = {k: v for k, v in state.items() if k not in dropped} | changed
    return bare


def _holds_unlearner(part: Any) -> bool:
    return any(is_unlearner(setting.value) for setting in settings(part))


def _unseeded(search: Any) -> dict[str, Any]:
    """Return new attributes for a search whose candidates seed our estimators."""
    state = vars(search)
    grids = state.get("param_grid", state.get("param_distributions", ()))
    grids = grids if isinstance(grids, list | tuple) else [grids]
    if not any(_is_seed(key) for grid in grids for key in grid or ()):
        return {}
    if not _holds_unlearner(search):
        return {}
    changed = {k: _without_seeds(state[k]) for k in _CANDIDATES if k in state}
    # With its own seed, a random search would draw the same candidates again.
    return changed | dict.fromkeys(state.keys() & {"random_state"})


def _without_seeds(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_seeds(v) for k, v in value.items() if not _is_seed(k)}
    is_list = isinstance(value, list | tuple) and any(
        isinstance(v, dict) for v in value
    )
    return list(map(_without_seeds, value)) if is_list else value


def _is_seed(key: Any) -> bool:
    return str(key).endswith("random_state")


def for_serving(model: Any) -> Any:
    """Copy a model without the rows, seeds, samplers and callbacks at any depth."""
    return copied(model, stand_in)
