"""Running a PyTorch module so that nothing which it stores outlasts the call."""

import io
import pickle
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

_IMMUTABLE = (bool, int, float, str, type(None))
_CODE = (type, FunctionType, ModuleType, weakref.ref)
_STOCK = frozenset(vars(nn.Module()))
# A call is given its own parameters, and each sublayer is isolated in its turn.
_REGISTRIES = ("_parameters", "_modules")


class Isolation:
    """The attributes that a module's layers have now, to any depth.

    An attribute that cannot be copied is an error if `strict`, and is otherwise shared.
    The copies are made by ``pickle``, in memory. Unlike ``copy.deepcopy``, it can be
    told what to leave alone, and it reads the original only once.
    """

    def __init__(self, module: Any, *, strict: bool) -> None:
        self._layers = list(module.modules())
        self._shallow = [_shallow_names(layer) for layer in self._layers]
        deep = [
            {
                name: value
                for name, value in vars(layer).items()
                if type(value) not in _IMMUTABLE and name not in shallow
            }
            for layer, shallow in zip(self._layers, self._shallow, strict=True)
        ]
        for (path, _), attributes in zip(module.named_modules(), deep, strict=True):
            for name, value in list(attributes.items()):
                try:
                    _Original(value, self._layers).copy()
                except Exception as error:  # each class refuses in its own way
                    if strict:
                        raise _refusal(f"{path}.{name}".lstrip("."), error) from error
                    del attributes[name]
        # All together, so that two layers which share an object share its copy.
        self._deep = _Original(deep, self._layers)

    def tensors(self) -> list[Any]:
        """List the tensors within the attributes, in a fixed order."""
        return [t for t in self._deep.held.values() if isinstance(t, torch.Tensor)]

    @contextmanager
    def forgetful(self) -> Iterator[None]:
        """Undo what is stored on the layers, so that no later row can read it."""
        before = [vars(layer) for layer in self._layers]
        copies = zip(before, self._shallow, self._deep.copy(), strict=True)
        try:
            for layer, (own, shallow, deep) in zip(self._layers, copies, strict=True):
                layer.__dict__ = own | {k: own[k].copy() for k in shallow} | deep
            yield
        finally:
            for layer, own in zip(self._layers, before, strict=True):
                layer.__dict__ = own


def _shallow_names(layer: Any) -> list[str]:
    """Name PyTorch's own containers that hold nothing to copy."""
    return [
        name
        for name, value in vars(layer).items()
        if name in _STOCK
        and isinstance(value, dict | set)
        and (name in _REGISTRIES or not value)
    ]


def _refusal(name: str, error: Exception) -> ValueError:
    return ValueError(
        f"The module's attribute {name!r} cannot be copied ({error}), so it could "
        "carry something from one row to the next. Keep it out of the module."
    )


class _Original:
    """A value, whose copies share only code and the `layers` with it."""

    def __init__(self, value: Any, layers: list[Any]) -> None:
        stream = io.BytesIO()
        writer = _Writer(stream, layers)
        writer.dump(value)
        self._bytes, self.held = stream.getvalue(), writer.held

    def copy(self) -> Any:
        reader = _Reader(io.BytesIO(self._bytes))
        reader.held = {
            key: item.detach().clone() if isinstance(item, torch.Tensor) else item
            for key, item in self.held.items()
        }
        return reader.load()


class _Writer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, layers: list[Any]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._layers = set(map(id, layers))
        self.held: dict[int, Any] = {}

    def persistent_id(self, item: Any) -> int | None:
        if (
            isinstance(item, (torch.Tensor, *_CODE))
            or id(item) in self._layers
            or type(item) is object  # a sentinel
            or type(item).__module__ == "torch._ops"
        ):
            self.held[id(item)] = item
            return id(item)
        return None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, MethodType):  # its owner may know it by another name
            return MethodType, (item.__func__, item.__self__)
        return NotImplemented


class _Reader(pickle.Unpickler):
    held: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.held[key]
