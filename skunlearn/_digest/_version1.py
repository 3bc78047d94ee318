"""The digest of certificates in format 1. Saved certificates rely on it: never edit."""

from __future__ import annotations

import hashlib
import types
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from .._nested import Recoded, is_unlearner, opened

_INPUTS = ("classes_", "feature_names_in_")
LINEAR = ("coef_", "intercept_", *_INPUTS)
NETWORK = ("coefs_", "intercepts_", "activation", *_INPUTS)

_OF_A_MODULE = (
    "_architecture",
    "module_state_",
    "n_features_in_",
    "n_outputs_",
    "target_center_",
    "target_scale_",
    "weights_",
    *_INPUTS,
)

# What `export` gives is hashed by its weights, so that it matches the certificate.
_STOCK = {
    "LogisticRegression": LINEAR,
    "MLPClassifier": NETWORK,
    "MLPRegressor": NETWORK,
    "Ridge": LINEAR,
}
# These change when a model is used or saved.
_VOLATILE = {
    "_metadata_request",
    "_parent_callback_ctx",
    "_skl_callbacks",
    "_sklearn_output_config",
    "_sklearn_version",
    "_stop_words_id",
}
_VOLATILE_TYPES = ("BallTree", "KDTree", "Generator", "RandomState")
_SCALARS = {type(None), bool, int, float, complex, str, bytes}


def attributes(model: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Return those of the named attributes that the model has."""
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def chain(model: Any) -> list[Any]:
    """List the steps that a row passes through, with nested pipelines opened."""
    if not isinstance(model, Pipeline):
        return [model]
    return [link for _, step in model.steps for link in chain(step)]


def digest(model: Any) -> str:
    return _Walk().digest(model)


class _Walk:
    """Writes objects out in one canonical form, whatever their memory layout."""

    def __init__(self) -> None:
        self.open: set[int] = set()

    def digest(self, model: Any) -> str:
        if id(model) in self.open:
            return "cycle"
        self.open.add(id(model))
        state = _state(model)
        if _is_estimator(state):
            digest = self.digest(state)
        else:
            digest = hashlib.sha256(self.encode(state)).hexdigest()
        self.open.remove(id(model))
        return digest

    def encode(self, value: Any) -> bytes:
        if type(value) in _SCALARS:
            return ascii(value).encode()
        if isinstance(value, np.ndarray):
            return self.encode_array(value)
        if type(value) is list and all(type(item) is str for item in value):
            return ascii(value).encode()  # names and categories, in one call
        if isinstance(value, np.generic) and not isinstance(value, np.longdouble):
            return self.encode(value.item())
        if isinstance(value, dict):
            pairs = [self.encode(k) + b":" + self.encode(v) for k, v in value.items()]
            return b"{" + b",".join(sorted(pairs)) + b"}"
        if isinstance(value, list | tuple):
            return b"[" + b",".join(map(self.encode, value)) + b"]"
        if isinstance(value, set | frozenset):
            return b"(" + b",".join(sorted(map(self.encode, value))) + b")"
        return self.digest(value).encode()

    def encode_array(self, array: np.ndarray) -> bytes:
        if array.dtype.str == "<f8":  # the common case, without the checks below
            return f"<f8{array.shape}".encode() + array.tobytes()
        if array.dtype.names:  # field by field, since padding holds stray bytes
            return self.encode({name: array[name] for name in array.dtype.names})
        if array.dtype.kind not in "biufcmM":
            return self.encode(array.tolist())
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        return f"{array.dtype.str}{array.shape}".encode() + array.tobytes()


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def _state(value: Any) -> Any:
    """Reduce one object to plain data, or to the estimator that stands for it."""
    if _is_estimator(value):
        return _estimator_state(value)
    if isinstance(value, list):
        return value
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        is_local = "<" in value.__qualname__  # every lambda has the same name
        return [value.__qualname__, [value.__code__, cells] if is_local else None]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type | types.ModuleType | np.ufunc):
        return value.__name__
    if isinstance(value, np.dtype):
        return str(value)
    if sparse.issparse(value):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        return [rows.shape, rows.data, rows.indices.tolist(), rows.indptr.tolist()]
    name = type(value).__name__
    if name in _VOLATILE_TYPES:
        return name
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        return [list(value.columns), value.to_numpy()]
    if hasattr(value, "to_numpy"):
        return [getattr(value, "index", None), np.asarray(value.to_numpy())]
    try:
        recipe = value.__reduce_ex__(2)
    except TypeError:  # it cannot be saved, so it has no state to keep stable
        return name
    if isinstance(recipe, str):
        return recipe
    return [name, recipe[1:3], [list(items or ()) for items in recipe[3:5]]]


def _estimator_state(model: Any) -> Any:
    if isinstance(model, Pipeline):
        return chain(model)
    if isinstance(model, Recoded):
        return opened(model)[0]
    if is_unlearner(model):
        return _our_state(model)
    if "best_estimator_" in vars(model):
        return model.best_estimator_
    name = type(model).__name__
    if name in _STOCK and type(model).__module__.startswith("sklearn."):
        return attributes(model, _STOCK[name])
    return [name, {k: v for k, v in vars(model).items() if k not in _VOLATILE}]


def _our_state(model: Any) -> Any:
    """Return what format 1 hashed of one of our estimators."""
    if (served := model.__unlearning_served__()) is not model:
        return served
    if "module_state_" in vars(model):
        factory = getattr(model.module, "func", model.module)
        name = getattr(factory, "__qualname__", type(factory).__qualname__)
        return [name, attributes(model, _OF_A_MODULE)]
    if "estimators_" in vars(model):
        return attributes(model, ("estimators_", "classes_"))
    return attributes(model, ("location_", "feature_names_in_"))
