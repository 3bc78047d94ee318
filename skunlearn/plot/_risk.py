"""Risk against epsilon per dimension."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import theory
from ._axes import axes_or_new


class RiskDisplay:
    """The risk of several methods against ε/d, on a logarithmic axis.

    Use :meth:`from_theory` for the known rates, or construct it from measurements.

    Parameters
    ----------
    epsilon : array-like of shape (n_points,)
        The budgets.
    dimension : int
        The number of fitted parameters.
    risks : dict
        Each method's name, and its risk: one for each budget, or one for all.
    ylabel : str, default="Risk"
        What was measured.

    Attributes
    ----------
    lines_ : dict of Line2D
        Each method's curve.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from skunlearn.plot import RiskDisplay
    >>> display = RiskDisplay.from_theory(n_samples=10_000, n_removed=1000, dimension=5)
    >>> list(display.lines_)
    ['minimax (core swap)', 'retraining', 'group privacy']
    """

    def __init__(
        self,
        *,
        epsilon: ArrayLike,
        dimension: int,
        risks: Mapping[str, ArrayLike],
        ylabel: str = "Risk",
    ) -> None:
        self.epsilon = epsilon
        self.dimension = dimension
        self.risks = risks
        self.ylabel = ylabel

    @classmethod
    def from_theory(
        cls,
        n_samples: int,
        n_removed: int,
        dimension: int,
        *,
        epsilon: ArrayLike | None = None,
        ax: Any = None,
        **line_kw: Any,
    ) -> RiskDisplay:
        """Plot the rates of :mod:`skunlearn.theory`, which hold up to constants.

        Parameters
        ----------
        n_samples : int
            The number of rows before any deletion.
        n_removed : int
            The number of rows deleted.
        dimension : int
            The number of fitted parameters.
        epsilon : array-like, default=None
            The budgets. None goes from a quarter of ``dimension`` to six times it.
        ax : matplotlib Axes, default=None
            None makes a new figure.
        **line_kw : dict
            Passed to ``ax.plot``.

        Returns
        -------
        display : RiskDisplay
            The drawn display.
        """
        if epsilon is None:
            epsilon = np.linspace(0.25, 6, 200) * dimension
        problem = n_samples, n_removed, epsilon, dimension
        risks = {
            "minimax (core swap)": theory.minimax_risk(*problem),
            "retraining": theory.retraining_risk(n_samples, n_removed),
            "group privacy": theory.group_privacy_risk(*problem),
        }
        ylabel = "Risk, up to constants"
        display = cls(epsilon=epsilon, dimension=dimension, risks=risks, ylabel=ylabel)
        return display.plot(ax, **line_kw)

    def plot(self, ax: Any = None, **line_kw: Any) -> RiskDisplay:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            None makes a new figure.
        **line_kw : dict
            Passed to ``ax.plot``.

        Returns
        -------
        display : RiskDisplay
            This display.
        """
        x = np.asarray(self.epsilon, dtype=float) / self.dimension
        for name, risk in self.risks.items():
            if np.shape(risk) not in ((), x.shape):
                raise ValueError(f"{name!r} needs one risk, or one for each epsilon.")
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        self.lines_ = {
            name: ax.plot(x, np.full(x.shape, risk), **{"label": name, **line_kw})[0]
            for name, risk in self.risks.items()
        }
        ax.set(xlabel="ε / d", ylabel=self.ylabel, yscale="log")
        ax.legend()
        return self
