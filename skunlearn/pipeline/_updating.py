"""One change, passed through the steps of a pipeline whose last step unlearns."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._nested import as_chain, named_chain
from .._rows import Batch, Request, RowStore
from ..base import Change
from ..base._transaction import Transaction
from ._fitting import Fitter
from ._following import Blocked, FastPath
from ._route import Routes, route
from ._scaler import Summed, unscaled
from ._steps import Handling, handling


def can_be_summed(head: Pipeline, fitter: Fitter) -> bool:
    """Tell whether sums of the raw rows serve both the steps and the last step."""
    kinds = [handling(step).kind for _, step in head.steps]
    return kinds == ["rescale"] and not fitter.call.per_row and not fitter.earlier


class Update:
    """The steps as a change leaves them. Nothing here is committed.

    The earlier steps follow if they can, and the last is handed the same change. If
    they cannot, they are refitted, and the last learns anew from their output.
    """

    def __init__(
        self,
        pipeline: Any,
        fitter: Fitter,
        rows: RowStore,
        change: Change,
        reads_codes: bool,
    ) -> None:
        *earlier, (_, last) = named_chain(pipeline)
        self.head, self.fitter = as_chain(earlier), fitter
        self.last = Transaction(last, change.request_id)
        self._pipeline, self._rows, self._change = pipeline, rows, change
        self._reads_codes = reads_codes
        self._request = Request(change.removed, change.by_id)

    def prepare(self, positions: np.ndarray, last: Any = None) -> tuple[Routes, Any]:
        """Build the fast path of steps fitted on some rows, and their features."""
        last = self.last.estimator if last is None else last
        by_step = route(self.head, last, bool(self.fitter.earlier), self._reads_codes)
        if any(found.kind == "refit" for found in by_step.values()):
            return Routes(by_step, None), None
        try:
            path, features = FastPath.build(self.head, self._rows, positions)
        except Blocked as blocked:
            name, reason = blocked.args
            return Routes(by_step | {name: Handling("refit", reason)}, None), None
        return Routes(by_step, path), features

    def follow_anew(self) -> Routes | None:
        """Follow the change without a fast path at hand, as after a load or purge."""
        return self._follow_sums() or self.follow(self._resumed())

    def _resumed(self) -> Routes:
        """Rebuild the fast path as it was before the change."""
        positions = self._rows.earlier_positions()
        routes, features = self.prepare(positions)
        if routes.path and "X" not in self.last.rows:
            self.last.refill(*self._table(features, positions))
        return routes

    def _follow_sums(self) -> Routes | None:
        """Follow a lone scaler by the store's sums, and so read no other rows."""
        if self._rows.scatter() is None or not can_be_summed(self.head, self.fitter):
            return None
        by_step = route(self.head, self.last.estimator, False, self._reads_codes)
        ((name, scaler),) = self.head.steps
        last = self.last.estimator
        if by_step[name].kind != "rescale" or not self.last.borrow(self._rows):
            return None
        maker, width = as_chain([(name, unscaled(scaler))]), scaler.n_features_in_
        columns = self._rows.names()
        path = FastPath({name: Summed()}, maker, {name: (0, 1.0)}, width, columns)
        if self.follow(Routes(by_step, path)) is None:
            self.last.estimator = last
            return None
        self.last.rows.drop("X")
        return Routes(by_step, None, is_lasting=False)

    def follow(self, routes: Routes) -> Routes | None:
        """Take the fast path, or return None if a step must be refitted."""
        rows, added = self._rows, self._change.added
        followed = routes.path and routes.path.update(self.head, rows, self._change)
        if not followed:
            return None
        path, self.head, rescaling, features = followed
        batch = None
        if len(added):
            X, y, params = self._table(features, added)
            batch = self.last.read(X, y, self._added_ids(), params)
        if not self.last.change(self._request, batch, rescaling):
            # It needs the features of the present scaler, to the last digit.
            path, features = FastPath.build(self.head, rows, rows.positions())
            self._relearn(features)
        return Routes(routes.by_step, path)

    def refit(self, release: int) -> None:
        """Fit the earlier steps again. ``finish`` must follow."""
        model, self._features, self.fitter = self.fitter.run_earlier(
            self._pipeline, self._rows, release
        )
        self.head = as_chain(list(named_chain(model))[:-1])

    def finish(self, reads_codes: bool) -> Routes:
        """Have the last step learn from the refitted steps' features."""
        self._reads_codes, fitted = reads_codes, self.head
        routes, features = self.rounded(self.last.estimator)
        self._relearn(self._features if features is None else features)
        # The route depends on the last step's width, which is only now known.
        if self._is_rerouted(fitted):
            self.head = fitted
            routes, features = self.rounded(self.last.draft)
            self._relearn(self._features if features is None else features)
        return routes

    def _is_rerouted(self, head: Pipeline) -> bool:
        before, after = (
            [
                found.kind
                for found in route(
                    head, last, bool(self.fitter.earlier), self._reads_codes
                ).values()
            ]
            for last in (self.last.estimator, self.last.draft)
        )
        return before != after

    def rounded(self, last: Any) -> tuple[Routes, Any]:
        """Leave scalers as they would be without a refit, to the last digit.

        Return the routes, and the new features if that has changed a scaler.
        """
        rows, positions = self._rows, self._rows.positions()
        routes, _ = self.prepare(positions, last)
        if not routes.path or not (rounded := routes.path.rounded(self.head, rows)):
            return routes, None
        self.head = rounded
        path, features = FastPath.build(rounded, rows, positions)
        return Routes(routes.by_step, path), features

    def renew(self, is_rounded: bool) -> Transaction:
        """Set the scalers and the last step's features from the retained rows."""
        positions = self._rows.positions()
        routes, features = self.prepare(positions)
        if routes.path:
            anew = self.rounded(self.last.estimator)[1] if is_rounded else None
            self.last.refill(
                *self._table(features if anew is None else anew, positions)
            )
        return self.last

    def _relearn(self, features: Any) -> None:
        n_added = len(self._change.added)
        batch = Batch(None, self._added_ids(), n_added) if n_added else None
        self.last.relearn(
            self._request, batch, *self._table(features, self._rows.positions())
        )

    def _added_ids(self) -> Any:
        return self._rows.ids(self._change.added) if self.last.rows.has_ids else None

    def _table(self, features: Any, positions: np.ndarray) -> tuple[Any, Any, Any]:
        return features, *self.fitter.table_of_last(
            self._pipeline, self._rows, positions
        )
