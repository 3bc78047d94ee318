"""From the last step's guarantee to that of all the steps together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._nested import describe
from .._refit import Survivors
from .._rows import Rows
from ..accounting import epsilon_spent
from ..base import Guarantee
from ._steps import handling, is_private, registration

Steps = list[tuple[str, Any]]

_ALL_ROWS = "What is assumed here of the deleted rows holds of the retained rows too."


def fitted_on_these_rows(name: str, step: Any) -> str:
    return f"The step {describe(name, step)}, fitted on these rows."


def paid_for(last: Guarantee, steps: Steps) -> Steps:
    """List the private steps whose budgets add to the last step's."""
    if last.kind != "private":
        return []
    private = [(name, step) for name, step in steps if is_private(step)]
    # Budgets add only if the noises are independent.
    streams = Counter(step._stream() for _, step in private)
    return [
        (name, step)
        for name, step in private
        if step.certificate_.unit == last.unit
        and (step._stream() is None or streams[step._stream()] == 1)
    ]


def extend(
    last: Guarantee,
    steps: Steps,
    paid: Steps,
    survivors: Survivors,
    *,
    are_updated: bool,
) -> Guarantee:
    """Take the earlier steps into account.

    Those that are ``paid`` for add their budgets. Others that learned from the rows
    end the privacy of the retained rows, and are named as not covered unless they
    ``are_updated``.
    """
    assumptions = [*last.assumptions, *survivors.assumptions]
    not_covered = list(last.not_covered)
    noise, delta, covers = last.noise, last.delta, last.covers
    protects_retained = last.protects_retained and not survivors.not_covered
    paid_names = dict(paid)
    for name, step in steps:
        if trusted := registration(name, step):
            assumptions.append(trusted)
        if name in paid_names:
            own = step.certificate_
            noise, delta = (*own.noise, *noise), max(delta, own.delta)
            assumptions += own.assumptions
            covers = "weights" if own.covers == "weights" else covers
        elif handling(step).kind not in ("fixed", "frozen"):
            protects_retained = False
            not_covered += [fitted_on_these_rows(name, step)] * (not are_updated)
    if protects_retained and survivors.assumptions:
        assumptions.append(_ALL_ROWS)
    return replace(
        last,
        epsilon=max(last.epsilon, epsilon_spent(noise, delta))
        if paid
        else last.epsilon,
        delta=delta,
        noise=noise,
        covers=covers,
        protects_retained=protects_retained,
        assumptions=tuple(dict.fromkeys(assumptions)),
        not_covered=tuple(dict.fromkeys([*not_covered, *survivors.not_covered])),
    )


def is_seeded(steps: Iterable[tuple[str, Any]]) -> bool:
    """Tell whether one of some private steps drew its noise from a seed."""
    return any(step.certificate_.seeded for _, step in steps)


def splits_an_id(rows: Rows) -> bool:
    """Tell whether the request under way takes only some rows of an id."""
    leaving, staying = rows.ids(rows._leaving), rows.ids(rows.positions())
    assert leaving is not None and staying is not None
    return not set(leaving.tolist()).isdisjoint(staying.tolist())
