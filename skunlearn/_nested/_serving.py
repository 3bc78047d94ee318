"""The one route by which every model is exported."""

from __future__ import annotations

from typing import Any

from .._compat import CALLBACKS
from .._state import shallow_copy
from ._contents import copied
from ._kinds import is_estimator, is_sampler, is_unlearner

_CALLBACK_PARAMETERS = ("callback", "callbacks")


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
    given = [name for name in _CALLBACK_PARAMETERS if state.get(name) is not None]
    if not given and CALLBACKS.isdisjoint(state):
        return part
    bare = shallow_copy(part)
    bare.__dict__ = {k: v for k, v in state.items() if k not in CALLBACKS}
    vars(bare).update(dict.fromkeys(given))
    return bare


def for_serving(model: Any) -> Any:
    """Copy a model without the rows, seeds, samplers and callbacks at any depth."""
    return copied(model, stand_in)
