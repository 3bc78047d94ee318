"""Which steps a request can update, and which make it refit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

from ..linear_model._base import LinearUnlearner
from ._steps import Handling, describe, handling
from ._tree import is_container, is_placeholder, parts, walk

_ACTIONS = {
    "fixed": "nothing to do",
    "frozen": "nothing to do",
    "private": "nothing to do",
    "counts": "update counts",
    "rescale": "downdate",
    "refit": "REFIT",
    "follows": "refitted",
}
_LEARNS = ("counts", "rescale", "refit")


def _outermost(step: Any, prefix: str = "") -> Iterator[str]:
    """Name the transformers whose output reaches the last step as it is."""
    named = [(name, part) for name, part in parts(step) if not is_placeholder(part)]
    for name, part in named[-1:] if type(step) is Pipeline else named:
        if is_container(part):
            yield from _outermost(part, f"{prefix}{name}__")
        else:
            yield prefix + name


def route(head: Pipeline, last: Any, weighted: bool) -> dict[str, Handling]:
    """Decide how each step before an unlearning last step is handled.

    ``weighted`` says that some of them were given fit parameters.
    """
    steps = dict(walk(head))
    routes = {name: handling(step) for name, step in steps.items()}
    learners = [name for name, found in routes.items() if found.kind in _LEARNS]
    outermost = set(_outermost(head))
    for name, found in routes.items():
        reason = None
        if found.kind == "private" and (
            learners or last.certificate_.kind != "private"
        ):
            reason = "the rest of the pipeline is not private"
        elif found.kind in ("counts", "rescale") and weighted:
            reason = "fit parameters may change what it learns"
        elif found.kind in ("counts", "rescale") and last.certificate_.unit != "all":
            reason = "it learns from the rows without privacy, before a private step"
        elif found.kind == "rescale" and name not in outermost:
            reason = "another transformer reads its output"
        elif found.kind == "rescale" and not (
            isinstance(last, LinearUnlearner)
            and last._follows_rescaling(centred=steps[name].with_mean)
        ):
            reason = (
                "only a ridge or logistic step of up to 2,000 weights can follow it, "
                "with an intercept if it centres"
            )
        if reason:
            routes[name] = Handling("refit", reason)
    return routes


def explanation(
    head: Pipeline,
    routes: dict[str, Handling],
    last: tuple[str, Any],
    treatment: Handling,
) -> str:
    """Write one line for each step, and a verdict."""
    steps = [
        (name, step, routes[name])
        for name, step in walk(head)
        if not is_container(step) or routes[name].kind == "refit"
    ]
    lines = [
        f"{describe(n, step)}: {_ACTIONS[r.kind]}; {r.reason}" for n, step, r in steps
    ]
    action = "REFIT" if treatment.kind == "refit" else "unlearn"
    lines.append(f"{describe(*last)}: {action}; {treatment.reason}")
    slow = [
        repr(name)
        for name, _, found in [*steps, (*last, treatment)]
        if found.kind == "refit"
    ]
    if slow:
        lines.append(
            f"Slow: every request refits the pipeline, because of {', '.join(slow)}."
        )
    else:
        lines.append("No step makes every request refit the pipeline.")
    return "\n".join(lines)
