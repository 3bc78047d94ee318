"""The text of ``Pipeline.explain``: one line for each step, and a verdict."""

from __future__ import annotations

from typing import Any

from sklearn.pipeline import Pipeline

from .._nested import describe, is_container, is_unlearner, walk
from ._steps import Handling, handling

_ACTIONS = {
    "fixed": "nothing to do",
    "frozen": "nothing to do",
    "private": "nothing to do",
    "counts": "update counts",
    "rescale": "downdate",
    "refit": "REFIT",
    "follows": "refitted",
}
_NOT_COVERED = Handling("fixed", "NOT COVERED: it was fitted without privacy")
_WRONG_UNIT = Handling("fixed", "NOT COVERED: its privacy does not add to the last's")


def when_updating(
    head: Pipeline, routes: dict[str, Handling], name: str, last: Any
) -> str:
    """Explain a pipeline whose last step unlearns."""
    steps = [
        (key, step, routes[key])
        for key, step in walk(head)
        if not is_container(step) or routes[key].kind == "refit"
    ]
    ending = f"{describe(name, last)}: unlearn; {last.certificate_.mechanism}"
    slow = [key for key, _, found in steps if found.kind == "refit"]
    return "\n".join([*(_line(*step) for step in steps), ending, _verdict(slow)])


def when_private(head: Pipeline, name: str, last: Any) -> str:
    """Explain a pipeline that keeps no rows."""
    routes, promised = {}, (last.certificate_.kind, last.certificate_.unit)
    for key, step in walk(head):
        routes[key] = found = handling(step)
        if found.kind not in ("fixed", "frozen", "private"):
            routes[key] = _NOT_COVERED
        elif found.kind == "private" and promised != (
            "private",
            step.certificate_.unit,
        ):
            routes[key] = _WRONG_UNIT
    return when_updating(head, routes, name, last)


def when_refitting(head: Pipeline, name: str, last: Any) -> str:
    """Explain a pipeline whose last step is refitted."""
    follows = Handling("follows", "it goes with the last step")
    lines = [_line(key, s, follows) for key, s in walk(head) if not is_container(s)]
    reason = "it cannot unlearn"
    if is_unlearner(last):
        reason = "it has keep_data=False, or a step was changed after fit"
    lines.append(_line(name, last, Handling("refit", reason)))
    return "\n".join([*lines, _verdict([name])])


def _line(name: str, step: Any, found: Handling) -> str:
    return f"{describe(name, step)}: {_ACTIONS[found.kind]}; {found.reason}"


def _verdict(slow: list[str]) -> str:
    if not slow:
        return "No step makes every request refit the pipeline."
    names = ", ".join(map(repr, slow))
    return f"Slow: every request refits the pipeline, because of {names}."
