"""Which steps a request can update, and which make it refit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from .._nested import is_container, is_placeholder, parts, walk
from ..linear_model._base import LinearUnlearner
from ._fitting import Fitter
from ._plan import Blocked, Plan
from ._steps import Handling, handling, registration

_TRACKED = ("counts", "rescale")


class Routes(NamedTuple):
    """How requests handle the steps before an unlearning last step. It is a cache."""

    by_step: dict[str, Handling]
    #: None where every request refits these steps.
    plan: Plan | None


def prepare(
    head: Pipeline, last: Any, rows: Any, call: Fitter, reads_codes: bool
) -> Routes:
    """Build the fast path, and give ``last`` its features if a save left them out."""
    by_step = _route(head, last, bool(call.earlier), reads_codes)
    if any(found.kind == "refit" for found in by_step.values()):
        return Routes(by_step, None)
    try:
        with call.settings():
            plan, features = Plan.build(head, rows)
    except Blocked as blocked:
        name, reason = blocked.args
        return Routes(by_step | {name: Handling("refit", reason)}, None)
    if "X" not in last._rows:
        last._replace_features(features)
    return Routes(by_step, plan)


def _route(
    head: Pipeline, last: Any, weighted: bool, reads_codes: bool
) -> dict[str, Handling]:
    """Classify each step in its place. ``weighted``: some were given fit parameters."""
    steps = dict(walk(head))
    routes = {name: handling(step) for name, step in steps.items()}
    has_learner = any(found.kind in (*_TRACKED, "refit") for found in routes.values())
    outermost, in_line = set(_outermost(head)), dict(head.steps)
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
        elif kind == "rescale" and name not in outermost:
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
    return (
        isinstance(last, LinearUnlearner)
        and last._follows_rescaling(centred=scaler.with_mean)
        # With no penalty, which of several optima is shortest depends on the scales.
        and last._fit_params.get("alpha") != 0
    )


def _outermost(step: Any, prefix: str = "") -> Iterator[str]:
    """Name the transformers whose output reaches the last step as it is."""
    named = [(name, part) for name, part in parts(step) if not is_placeholder(part)]
    for name, part in named[-1:] if type(step) is Pipeline else named:
        if is_container(part):
            yield from _outermost(part, f"{prefix}{name}__")
        else:
            yield prefix + name
