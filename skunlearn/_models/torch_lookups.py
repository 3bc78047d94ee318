"""Table look-ups that mean under ``vmap`` what they mean for one row alone."""

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Each function's argument that holds the indices, and the one that holds the table.
_EMBEDDINGS = {
    functional.embedding: ((0, "input"), (1, "weight")),
    torch.embedding: ((1, "indices"), (0, "weight")),
    torch.ops.aten.embedding: ((1, "indices"), (0, "weight")),
    torch.ops.aten.embedding.default: ((1, "indices"), (0, "weight")),
}


class CheckedLookups(TorchFunctionMode):
    """Check the indices that ``vmap`` would not, and keep gradients dense.

    Where each row has a table of its own, as after dropout on the table, ``vmap`` joins
    them end to end. An index out of range would then read another row's.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}

        def argument(place: int, name: str, default: Any = None) -> Any:
            return args[place] if place < len(args) else kwargs.get(name, default)

        if func in _EMBEDDINGS:
            indices, table = (argument(*where) for where in _EMBEDDINGS[func])
            _check_range(indices, len(table))
        elif func is functional.one_hot and argument(1, "num_classes", -1) > 0:
            _check_range(argument(0, "input"), argument(1, "num_classes"))
        if func in (functional.embedding, functional.embedding_bag):
            kwargs = kwargs | {"sparse": False}
        return func(*args, **kwargs)


def _check_range(indices: Any, size: int) -> None:
    """Look the indices up in a table that all rows share, which raises as usual."""
    torch.embedding(torch.zeros(1, 1, device=indices.device).expand(size, 1), indices)
