"""The call that fitted a pipeline, kept so that it can be made again on fewer rows."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._compat import SETTINGS
from .._rows import Rows, is_per_row
from ..base import BaseUnlearner
from ._parameters import Rewritten, as_given
from ._tree import is_placeholder, last_name, named_chain

_IDS, _GROUPS = "sample_ids", "sensitive_features"
_CONFIG = ("enable_metadata_routing", "transform_output")


def with_sample_ids(router: Any) -> Any:
    """Add to a pipeline's routing that it takes ids itself, whatever its steps do."""
    request = MetadataRequest(owner="Pipeline")
    request.fit.add_request(param=_IDS, alias=True)
    return router.add_self_request(request)


def _stock_clone(pipeline: Any) -> Pipeline:
    """Clone a pipeline into scikit-learn's own class, nested ones too.

    Only the outermost keeps rows, so that there is one copy to erase.
    """
    cloned = clone(pipeline)
    for part in (cloned, *cloned.get_params().values()):
        is_ours = isinstance(part, Pipeline) and isinstance(part, BaseUnlearner)
        if is_ours and "history_" not in vars(part):  # a frozen one is not a clone
            part.__class__ = Pipeline
    vars(cloned).update({k: v for k, v in vars(pipeline).items() if k in SETTINGS})
    return cloned


def _check_no_memory(pipeline: Any) -> None:
    for name, value in pipeline.get_params().items():
        if name.split("__")[-1] == "memory" and value is not None:
            raise ValueError(
                f"{name} must be None: its cache would leave deleted rows on disk."
            )


def _check_can_erase(pipeline: Any, X: Any) -> None:
    if get_tags(pipeline).input_tags.pairwise:
        raise ValueError(
            "This pipeline cannot take a precomputed kernel or distance matrix: a "
            "deleted row would remain as a column. Pass the features."
        )
    if hasattr(X, "__dask_graph__"):
        raise ValueError(
            "This pipeline copies its rows into memory, so it cannot take Dask data. "
            "Pass that to CoreSwapRidge or NewtonUnlearnLogistic directly."
        )


class Fitted(NamedTuple):
    """A fitted clone, what its method returned, and the call that would refit it."""

    model: Pipeline
    output: Any
    call: FitCall


class FitCall(NamedTuple):
    """The fit parameters and settings. Those with an entry for each row are in Rows."""

    per_row: list[str]
    constants: dict[str, Any]
    #: The parameters that go to steps before the last.
    earlier: list[str]
    config: dict[str, Any]
    rewritten: Rewritten

    @classmethod
    def of(
        cls, pipeline: Any, X: Any, y: Any, params: dict[str, Any], rewritten: Rewritten
    ) -> tuple[FitCall, Rows]:
        _stock_clone(pipeline)._validate_steps()
        _check_can_erase(pipeline, X)
        config = {name: get_config()[name] for name in _CONFIG}
        to_last = f"{last_name(pipeline)}__"
        params = {name: value for name, value in params.items() if value is not None}
        sample_ids = params.pop(_IDS, params.pop(to_last + _IDS, None))
        for name, value in params.items():
            if name.endswith(_GROUPS) and isinstance(value, Mapping):  # of columns
                params[name] = list(zip(*value.values(), strict=True))
        if config["enable_metadata_routing"]:
            earlier = _consumed(_without_last(pipeline), "fit_transform", params)
        else:
            if _GROUPS in params:
                params[to_last + _GROUPS] = params.pop(_GROUPS)
            earlier = [name for name in params if not name.startswith(to_last)]
        X = list(X) if hasattr(X, "__next__") else X
        per_row = {
            name: value for name, value in params.items() if is_per_row(value, X)
        }
        constants = {k: copy.deepcopy(v) for k, v in params.items() if k not in per_row}
        columns = {f"parameter {name}": value for name, value in per_row.items()}
        rows = Rows({"X": X, "y": y, **columns}, sample_ids)
        return cls(list(per_row), constants, earlier, config, rewritten), rows

    def settings(self) -> Any:
        """Restore the global settings that the fit ran under."""
        return config_context(**self.config)

    def run(self, pipeline: Any, rows: Rows, method: str) -> Fitted:
        """Fit a clone on the retained rows."""
        return self._call(
            _stock_clone(pipeline), method, rows, [*self.per_row, *self.constants]
        )

    def run_earlier(self, pipeline: Any, rows: Rows) -> Fitted:
        """Fit a clone but for its last step. The output is that step's features."""
        return self._call(_without_last(pipeline), "fit_transform", rows, self.earlier)

    def _call(
        self, model: Pipeline, method: str, rows: Rows, names: list[str]
    ) -> Fitted:
        _check_no_memory(model)
        positions = rows.positions()
        params = {
            name: copy.deepcopy(self.constants[name])
            if name in self.constants
            else rows.take(f"parameter {name}", positions)
            for name in names
        }
        with self.settings(), as_given(model, self.rewritten) as rewritten:
            if (ids := rows.ids(positions)) is not None:
                params |= dict.fromkeys(self._id_parameters(model, method), ids)
            X, y = rows.take("X", positions), rows.take("y", positions)
            output = getattr(model, method)(X, y, **params)
        in_order = dict(sorted(rewritten.items()))
        return Fitted(model, output, self._replace(rewritten=in_order))

    def _id_parameters(self, model: Pipeline, method: str) -> list[str]:
        if self.config["enable_metadata_routing"]:
            return _consumed(model, method, [_IDS])
        return [
            f"{name}__{_IDS}"
            for name, step in named_chain(model)
            if not is_placeholder(step) and has_fit_parameter(step, _IDS)
        ]


def _without_last(pipeline: Any) -> Pipeline:
    return _stock_clone(pipeline).set_params(**{last_name(pipeline): "passthrough"})


def _consumed(model: Pipeline, method: str, names: Any) -> list[str]:
    return sorted(get_routing_for_object(model).consumes(method, list(names)))
