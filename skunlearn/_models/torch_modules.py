"""Building a user's PyTorch module, and finding the state that it can hide."""

import copy
import inspect
from typing import Any

import torch
from torch import nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .torch_isolation import Isolation

EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
# Hooks that compute a layer's weight from its parameters, before each call.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


def build(factory: Any, n_outputs: int) -> Any:
    """Call the factory, and check what it makes."""
    if isinstance(factory, nn.Module):
        raise ValueError(
            "module= takes a factory, such as the class or a function that returns a "
            "new module, and not a module itself."
        )
    wants_width = "n_outputs" in inspect.signature(factory).parameters
    module = factory(n_outputs=n_outputs) if wants_width else factory()
    if not isinstance(module, nn.Module):
        raise ValueError(
            f"module= must return a torch.nn.Module, not a {type(module).__name__}."
        )
    if any(nn.parameter.is_lazy(p) for p in module.parameters()):
        raise ValueError(
            "The module has lazy layers. Give their sizes, or have the factory run "
            "the module once on zeros."
        )
    for layer in module.modules():
        if getattr(layer, "max_norm", None) and isinstance(layer, EMBEDDINGS):
            raise ValueError(
                "An embedding with max_norm rewrites the weights of the tokens that "
                "it sees, outside any step. Leave max_norm unset."
            )
    dtypes = {parameter.dtype for parameter in module.parameters()}
    if dtypes and dtypes not in ({torch.float32}, {torch.float64}):
        raise ValueError(
            "The module's parameters must be all float32 or all float64, got "
            f"{sorted(map(str, dtypes))}. Lower precision would make clipping inexact."
        )
    return module


def refuse_batch_statistics(module: Any) -> None:
    """Raise for a layer through which one row would change another's gradient."""
    for name, layer in module.named_modules():
        mixes_rows = any("BatchNorm" in kind.__name__ for kind in type(layer).__mro__)
        if mixes_rows or getattr(layer, "track_running_stats", False):
            raise ValueError(
                f"Layer {name!r} ({type(layer).__name__}) keeps statistics of whole "
                "batches, so one row's influence cannot be bounded. Replace it with "
                "torch.nn.GroupNorm or LayerNorm."
            )


def loose_tensors(module: Any) -> dict[str, Any]:
    """Name the constant tensors that are plain attributes, which a rebuild redraws."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, layer in module.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not value.requires_grad
    }


def nested_tensors(module: Any) -> dict[str, Any]:
    """Name the constant tensors that lie deeper in an attribute, as in a list."""
    named = [*module.parameters(), *module.buffers(), *loose_tensors(module).values()]
    known = set(map(id, named))
    found = [
        tensor
        for tensor in Isolation(module, strict=False).tensors()
        if id(tensor) not in known
        and tensor.is_leaf
        and tensor.layout == torch.strided
        and tensor.dtype != torch.bfloat16  # which NumPy lacks
    ]
    return {f"nested tensor {place}": tensor for place, tensor in enumerate(found)}


def table_names(module: Any) -> set[str]:
    """Name the weights of the stock embeddings."""
    return {
        f"{path}.weight".lstrip(".")
        for path, layer in module.named_modules()
        if type(layer) in EMBEDDINGS
    }


def filled_copy(module: Any, tensors: dict[str, Any], device: Any) -> Any:
    """Return a copy that holds `tensors`, in evaluation mode."""
    # PyTorch refuses to copy a tensor that was computed from parameters.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    module = copy.deepcopy(module, computed).to(device).eval()
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    with torch.no_grad():
        for name, tensor in tensors.items():
            if name in own:
                own[name].copy_(tensor)
            else:
                path, _, attribute = name.rpartition(".")
                setattr(module.get_submodule(path), attribute, tensor.clone())
        for layer in module.modules():
            for hook in layer._forward_pre_hooks.values():
                if isinstance(hook, _WEIGHT_HOOKS):
                    hook(layer, ())
    return module
