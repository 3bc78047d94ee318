"""The ROC curves of an audit's attacks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..audit import AttackResult, EmpiricalEpsilon, MembershipInference
from ._axes import axes_or_new


class MembershipRocDisplay:
    """The ROC curves of attacks on deleted rows. The diagonal is a guess.

    Use :meth:`from_audit`, or construct it from attacks of your own.

    Parameters
    ----------
    attacks : dict of AttackResult
        Each curve's name and result.
    claim : tuple of float, default=None
        An (epsilon, delta), drawn as the line that no attack on it should cross.

    Attributes
    ----------
    lines_ : dict of Line2D
        Each attack's curve.
    claim_line_ : Line2D or None
        The limit that the claim sets.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from skunlearn import CoreSwapMean
    >>> from skunlearn.audit import empirical_epsilon
    >>> from skunlearn.plot import MembershipRocDisplay
    >>> model = CoreSwapMean(epsilon=2, mechanism="swap")
    >>> audit = empirical_epsilon(model, [[0.0], [0.1], [1.0]], None, 2, n_runs=40)
    >>> MembershipRocDisplay.from_audit(audit).claim
    (2.0, 0.0)
    """

    def __init__(
        self,
        *,
        attacks: Mapping[str, AttackResult],
        claim: tuple[float, float] | None = None,
    ) -> None:
        self.attacks = attacks
        self.claim = claim

    @classmethod
    def from_audit(
        cls,
        result: MembershipInference | EmpiricalEpsilon,
        *,
        attack: str = "loss",
        ax: Any = None,
        **line_kw: Any,
    ) -> MembershipRocDisplay:
        """Plot the attacks of an audit.

        Parameters
        ----------
        result : MembershipInference or EmpiricalEpsilon
            What ``membership_inference`` or ``empirical_epsilon`` returned.
        attack : {"loss", "before_after"}, default="loss"
            Which attack of a ``MembershipInference`` to draw.
        ax : matplotlib Axes, default=None
            None makes a new figure.
        **line_kw : dict
            Passed to ``ax.plot``.

        Returns
        -------
        display : MembershipRocDisplay
            The drawn display.
        """
        if attack not in ("loss", "before_after"):
            raise ValueError(
                f"attack must be 'loss' or 'before_after', not {attack!r}."
            )
        if isinstance(result, MembershipInference):
            return cls(attacks=getattr(result, attack)).plot(ax, **line_kw)
        if not isinstance(result, EmpiricalEpsilon):
            raise TypeError(
                "result must come from membership_inference or empirical_epsilon, not "
                f"be a {type(result).__name__}."
            )
        claim = None if result.claimed is None else (result.claimed, result.delta)
        return cls(attacks={"attack": result.attack}, claim=claim).plot(ax, **line_kw)

    def plot(self, ax: Any = None, **line_kw: Any) -> MembershipRocDisplay:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            None makes a new figure.
        **line_kw : dict
            Passed to ``ax.plot``.

        Returns
        -------
        display : MembershipRocDisplay
            This display.
        """
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        ax.plot([0, 1], [0, 1], ":", color="grey")
        self.lines_ = {}
        for name, result in self.attacks.items():
            style = {"label": f"{name}: AUC {result}", **line_kw}
            (self.lines_[name],) = ax.plot(result.fpr, result.tpr, **style)

        self.claim_line_ = None
        if self.claim is not None:
            epsilon, delta = self.claim
            corner = (1 - delta) * np.exp(-np.logaddexp(0, epsilon))
            (self.claim_line_,) = ax.plot(
                [0, corner, 1 - delta, 1],
                [delta, 1 - corner, 1, 1],
                "k--",
                label=f"limit at ε = {epsilon:.3g}",
            )
        ax.set(
            xlabel="False positive rate", ylabel="True positive rate", aspect="equal"
        )
        ax.legend(loc="lower right", fontsize="small")
        return self
