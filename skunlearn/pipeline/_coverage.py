"""From the last step's guarantee to that of all the steps together."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..accounting import epsilon_spent
from ..base import Guarantee
from ..exceptions import PartialUnlearningWarning
from ._steps import assumption, assumptions_of_refit, describe, handling
from ._tree import is_container


def extend(
    last: Guarantee, steps: Iterable[tuple[str, Any]], *, are_updated: bool
) -> Guarantee:
    """Take the earlier steps into account.

    Those that learned from the rows are named as not covered, unless they
    ``are_updated``. Either way the retained rows are no longer private. A private
    step before a private last step adds its budget.
    """
    assumptions, not_covered = list(last.assumptions), list(last.not_covered)
    noise, delta, covers, is_private = last.noise, last.delta, last.covers, True
    for name, step in steps:
        kind = handling(step).kind
        if trusted := assumption(name, step):
            assumptions.append(trusted)
        if is_container(step) and getattr(step, "memory", None) is not None:
            not_covered.append(f"The cache on disk of {describe(name, step)}.")
        if kind in ("fixed", "frozen"):
            continue
        own = step.certificate_ if kind == "private" else None
        if own and last.kind == "private" and own.unit == last.unit:
            noise, delta = (*own.noise, *noise), max(delta, own.delta)
            assumptions += own.assumptions
            covers = "weights" if own.covers == "weights" else covers
            continue
        is_private = False
        if are_updated and kind == "refit":
            assumptions += assumptions_of_refit(name, step)
        elif not are_updated:
            not_covered.append(
                f"The step {describe(name, step)}, fitted on these rows."
            )
    epsilon = last.epsilon
    if noise != last.noise:
        epsilon = max(epsilon, epsilon_spent(noise, delta))
    return replace(
        last,
        epsilon=epsilon,
        delta=delta,
        noise=noise,
        covers=covers,
        protects_retained=last.protects_retained and is_private,
        assumptions=tuple(dict.fromkeys(assumptions)),
        not_covered=tuple(dict.fromkeys(not_covered)),
    )


def has_seeded_step(guarantee: Guarantee, steps: Iterable[tuple[str, Any]]) -> bool:
    """Tell whether a step whose budget was added drew its noise from a seed."""
    return guarantee.kind == "private" and any(
        handling(step).kind == "private" and step.certificate_.seeded
        for _, step in steps
    )


def warn_of(not_covered: Iterable[str], advice: str) -> None:
    if named := " ".join(not_covered):
        message = f"These still depend on the deleted rows: {named} {advice}"
        warnings.warn(message, PartialUnlearningWarning, stacklevel=3)
