"""The fast path: a tree that mirrors the steps, and updates each without its rows.

A node keeps what it needs of each row, so a request runs no transformer. The whole
tree is a cache: it is never saved, and is rebuilt from the retained rows.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from .._nested import is_container, is_placeholder, part_input, parts, with_parts
from .._rows._request import is_instance
from .._rows._store import own_spread
from .._solvers.grid import Unsure
from .._solvers.linear.frame import Rescaling
from ._scaler import ScalerSums
from ._steps import handling
from ._trackers import DensityTracker, NullTracker, StepTracker, Untrackable, as_floats


class MustRefit(Exception):
    """A step's state changes with this request."""


class Blocked(Exception):
    """A step always needs a refit. The arguments are its name and the reason."""


class Update(NamedTuple):
    node: Any
    step: Any
    #: How scalers have moved the output since the plan was built, by first column.
    moves: list[tuple[int, Rescaling]]


@dataclass(frozen=True)
class Fixed:
    def without(self, step: Any, leaving: np.ndarray, rows: Any) -> Update:
        return Update(self, step, [])


@dataclass(frozen=True)
class Counted:
    tracker: StepTracker
    indicators: Any
    counts: np.ndarray

    def without(self, step: Any, leaving: np.ndarray, rows: Any) -> Update:
        counts, matrix = self.counts.copy(), self.indicators.values
        for start, end in zip(
            matrix.indptr[leaving], matrix.indptr[leaving + 1], strict=True
        ):
            counts[matrix.indices[start:end]] -= matrix.data[start:end]
        updated = self.tracker.update(step, counts, rows.n_retained)
        if updated is None:
            raise MustRefit
        return Update(Counted(self.tracker, self.indicators, counts), updated, [])


@dataclass(frozen=True)
class Scaled:
    sums: ScalerSums
    inputs: Any

    def without(self, step: Any, leaving: np.ndarray, rows: Any) -> Update:
        sums = self.sums.without(self.inputs[leaving]) if len(leaving) else self.sums
        try:
            result = sums.applied(step, rows.n_retained)
        except Unsure:
            sums = sums.rebuilt(self.inputs, rows.positions())
            result = sums.applied(step, rows.n_retained)
        if result is None:
            raise MustRefit
        scaler, move = result
        return Update(Scaled(sums, self.inputs), scaler, [(0, move)])


@dataclass(frozen=True)
class Container:
    children: list[Any]
    #: For each child, its first column in the output and the weight on its output.
    layout: list[tuple[int, float]]
    #: What the container itself depends on: its density, or the types of the raw rows.
    own: Fixed | Counted

    def without(self, step: Any, leaving: np.ndarray, rows: Any) -> Update:
        updates = [
            child.without(part, leaving, rows)
            for child, (_, part) in zip(self.children, parts(step), strict=True)
        ]
        moves = [
            (offset + first, Rescaling(scale, weight * shift))
            for update, (offset, weight) in zip(updates, self.layout, strict=True)
            for first, (scale, shift) in update.moves
        ]
        own = self.own.without(step, leaving, rows).node
        node = Container([update.node for update in updates], self.layout, own)
        return Update(
            node, with_parts(step, [update.step for update in updates]), moves
        )


@dataclass
class _Builder:
    """Runs the retained rows through the steps, and collects what each must keep."""

    rows: Any
    #: The retained rows, for as long as no step can have changed them in place.
    raw: Any
    columns: list[Any] = field(default_factory=list)

    def keep(self, values: Any) -> Any:
        self.columns.append(own_spread(values, self.rows.mask()))
        return self.columns[-1]

    def counted(self, tracker: StepTracker, step: Any, X: Any) -> Counted:
        indicators = sparse.csr_matrix(tracker.indicators(step, X))
        if indicators.dtype.kind not in "biu":
            raise TypeError(f"{type(tracker).__name__}.indicators must be integers.")
        counts = np.bincount(indicators.indices, indicators.data, indicators.shape[1])
        return Counted(tracker, self.keep(indicators), counts.astype(np.int64))

    def scaled(self, step: Any, X: Any) -> Scaled:
        values = as_floats(X)
        if values.dtype != np.float64:
            raise Untrackable("it rounds its output to float32; give it float64")
        if sparse.issparse(values):
            values.sum_duplicates()
        inputs = (
            self.rows.storage("X") if values is self.raw else self.keep(values).values
        )
        return Scaled(ScalerSums(step, values), inputs)

    def build(self, name: str, step: Any, X: Any) -> tuple[Any, Any]:
        """Return a step's node and its output."""
        if is_placeholder(step):
            return Fixed(), None if step == "drop" else X
        if is_container(step):
            prefix = f"{name}__" if name else ""
            build = self.chain if type(step) is Pipeline else self.union
            return build(prefix, step, X)
        kind, _, tracker = handling(step)
        try:
            node: Any = Fixed()
            if tracker is not None:
                node = self.counted(tracker(), step, X)
            elif kind == "rescale":
                node = self.scaled(step, X)
        except Untrackable as reason:
            raise Blocked(name, str(reason)) from None
        if not getattr(step, "copy", True):
            self.raw = None
        return node, step.transform(X)

    def chain(self, prefix: str, step: Any, X: Any) -> tuple[Any, Any]:
        children = []
        for name, part in parts(step):
            child, X = self.build(prefix + name, part, X)
            children.append(child)
        return Container(children, [(0, 1.0)] * len(children), Fixed()), X

    def union(self, prefix: str, step: Any, X: Any) -> tuple[Any, Any]:
        children, layout, outputs, offset = [], [], [], 0
        for place, (name, part) in enumerate(parts(step)):
            child, output = self.build(prefix + name, part, part_input(step, place, X))
            children.append(child)
            layout.append((offset, (step.transformer_weights or {}).get(name, 1.0)))
            if output is not None:
                outputs.append(
                    output if hasattr(output, "shape") else np.asarray(output)
                )
                offset += outputs[-1].shape[1]
        density: Fixed | Counted = Fixed()
        if type(step) is ColumnTransformer and any(map(sparse.issparse, outputs)):
            density = self.counted(DensityTracker(), step, outputs)
        return Container(children, layout, density), step.transform(X)


@dataclass(frozen=True)
class Plan:
    """The tree, and the per-row data in it that a request must erase."""

    root: Container
    columns: list[Any]

    @classmethod
    def build(cls, head: Pipeline, rows: Any) -> tuple[Plan, Any]:
        """Return the plan, and the features of the retained rows."""
        X = rows.retained("X")
        builder = _Builder(rows, X)
        root, features = builder.build("", head, X)
        is_polars = is_instance(X, "polars", "DataFrame")
        if is_polars and (with_nulls := [c for c in X.get_columns() if c.null_count()]):
            root = replace(root, own=builder.counted(NullTracker(), head, with_nulls))
        return cls(root, builder.columns), features

    def without(
        self, head: Pipeline, leaving: np.ndarray, rows: Any, n_features: int
    ) -> tuple[Plan, Pipeline, Rescaling | None]:
        """Return the next plan, the updated steps, and how the features have moved."""
        root, head, moves = self.root.without(head, leaving, rows)
        if not moves:
            return Plan(root, self.columns), head, None
        if len(moves[0][1].scale) == n_features:  # one scaler makes every feature
            return Plan(root, self.columns), head, moves[0][1]
        rescaling = Rescaling(np.ones(n_features), np.zeros(n_features))
        for first, (scale, shift) in moves:
            columns = slice(first, first + len(scale))
            rescaling.scale[columns], rescaling.shift[columns] = scale, shift
        return Plan(root, self.columns), head, rescaling

    def rounded(self, head: Pipeline, rows: Any) -> Pipeline | None:
        """Return the steps with their scalers as a request would release them.

        The plan must be new. None if they stay as scikit-learn fitted them.
        """
        try:
            _, head, moves = self.root.without(head, np.empty(0, np.int64), rows)
        except MustRefit:
            return None
        return head if moves else None

    def erase(self, leaving: np.ndarray) -> None:
        for column in self.columns:
            column.erase(leaving)
