"""Which steps a request can update, and which make it refit."""

from __future__ import annotations

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from .._nested import outermost, walk
from ..base._transaction import tags_of
from ._following import FastPath
from ._steps import Handling, handling, registration

_TRACKED = ("counts", "rescale")


class Routes(NamedTuple):
    """How changes handle the steps before an unlearning last step. It is a cache."""

    by_step: dict[str, Handling]
    #: None where every change refits these steps.
    path: FastPath | None
    #: False if they served one change, and must not be kept for the next.
    is_lasting: bool = True


def route(
    head: Pipeline, last: Any, weighted: bool, reads_codes: bool
) -> dict[str, Handling]:
    """Classify each step in its place. ``weighted``: some were given fit parameters."""
    steps = dict(walk(head))
    routes = {name: handling(step) for name, step in steps.items()}
    has_learner = any(found.kind in (*_TRACKED, "refit") for found in routes.values())
    at_the_end, in_line = outermost("", head), dict(head.steps)
    promised = last.certificate_
    for name, step in steps.items():
        kind, reason = routes[name].kind, None
        if kind == "private" and (has_learner or promised.kind != "private"):
            reason = "the rest of the pipeline is not private"
        elif kind == "private" and step.certificate_.unit != promised.unit:
            reason = "its privacy_unit is not that of the last step"
        elif reads_codes and (kind == "frozen" or registration(name, step)):
            reason = "it may read the codes of categories, which move when one leaves"
        elif kind in _TRACKED and weighted:
            reason = "fit parameters may change what it learns"
        elif kind in _TRACKED and promised.unit != "all":
            reason = "it learns from the rows without privacy, before a private step"
        elif name not in in_line and not getattr(step, "copy", True):
            reason = "with copy=False it may change the input of the steps beside it"
        elif kind == "rescale" and name not in at_the_end:
            reason = "another transformer reads its output"
        elif kind == "rescale" and not _follows(last, step):
            reason = (
                "only a penalised ridge or logistic step of up to 2,000 weights can "
                "follow it, with an intercept if it centres"
            )
        if reason:
            routes[name] = Handling("refit", reason)
    return routes


def _follows(last: Any, scaler: Any) -> bool:
    """Tell whether the last step can take a scaler's move as a change of penalty."""
    follows = tags_of(last).follows
    return follows == "scale and shift" or (follows == "scale" and not scaler.with_mean)
