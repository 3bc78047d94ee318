"""Wherever a layer keeps something of a row, no other row can read it."""

import threading
from collections import deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import MethodType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
nn = torch.nn

from skunlearn import RewindToDeleteClassifier  # noqa: E402
from skunlearn._models.torch_model import TorchModel  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:torch.func.vmap cannot")

X = np.random.default_rng(0).normal(size=(6, 4))
Pair = namedtuple("Pair", "first second")


@dataclass(slots=True)
class Slotted:
    value: object

    def get(self):
        return self.value


def with_buffer(tensor):
    holder = nn.Module()
    holder.register_buffer("value", tensor)
    return holder


def cyclic(tensor):
    holder = {"value": tensor}
    holder["self"] = holder
    return holder


# How a tensor is put away, and how it is found again.
PLACES = {
    "dict": (lambda t: {"mean": t}, lambda h: h["mean"]),
    "list": (lambda t: [[t]], lambda h: h[0][0]),
    "tuple": (lambda t: ({"mean": [t]},), lambda h: h[0]["mean"][0]),
    "named tuple": (lambda t: Pair(1, t), lambda h: h.second),
    "deque": (lambda t: deque([t]), lambda h: h[0]),
    "set": (lambda t: frozenset([t]), lambda h: next(iter(h))),
    "namespace": (lambda t: SimpleNamespace(mean=t), lambda h: h.mean),
    "slots": (Slotted, Slotted.get),
    "method": (lambda t: Slotted(t).get, lambda h: h()),
    "partial": (lambda t: partial(lambda t: t, t), lambda h: h()),
    "array": (lambda t: [t.numpy()], lambda h: torch.from_numpy(h[0])),
    "unregistered layer": (lambda t: [with_buffer(t)], lambda h: h[0].value),
    "leaf": (lambda t: t.requires_grad_(), lambda h: h.detach()),
    "cycle": (cyclic, lambda h: h["self"]["value"]),
}


class Layer(nn.Linear):
    """Adds to its input whatever ``recall`` gives, which is zero for a first row."""

    def __init__(self, recall, **attributes):
        super().__init__(4, 1, dtype=torch.float64)
        self.recall = recall
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        x.sum().item()  # so that the rows run in turn
        return super().forward(x + self.recall(self, x))


def swap(memory, x):
    last = memory.clone()
    memory.copy_(x[0])
    return last


def zeros():
    return torch.zeros(4, dtype=torch.float64)


def assert_rows_are_apart(factory):
    rng = np.random.default_rng(0)
    model = TorchModel(factory, 1, "cpu", rng, is_classifier=True, private=True)
    weights = model.initial_weights(rng)
    expected = X @ weights[:4, None] + weights[4]
    for _ in range(2):
        forward = model.forward(weights, X, per_row=True)
        assert_allclose(forward.outputs, expected)
        assert_allclose(forward.gradient_sum(np.ones((6, 1))), [*X.sum(axis=0), 6])
        assert_allclose(model.outputs(weights, X), expected)


@pytest.mark.parametrize("place", PLACES)
def test_a_nested_tensor_carries_nothing(place):
    put, find = PLACES[place]
    assert_rows_are_apart(
        lambda: Layer(lambda self, x: swap(find(self.held), x), held=put(zeros()))
    )


def test_a_nested_list_carries_nothing():
    def recall(self, x):
        self.held.logs["rows"].append(x)
        return self.held.logs["rows"][-2]

    assert_rows_are_apart(
        lambda: Layer(recall, held=SimpleNamespace(logs={"rows": [0.0]}))
    )


def test_another_name_for_a_buffer_carries_nothing():
    def factory():
        layer = Layer(lambda self, x: swap(self.held[0], x), held=[zeros()])
        layer.register_buffer("memory", layer.held[0])
        return layer

    assert_rows_are_apart(factory)


def test_a_layer_that_a_call_adds_carries_nothing():
    def recall(self, x):
        last = self.child.value if hasattr(self, "child") else 0.0
        self.child = with_buffer(x)
        return last

    assert_rows_are_apart(lambda: Layer(recall))


def test_a_forward_hook_carries_nothing():
    def factory():
        layer = Layer(lambda self, x: 0.0)
        hook = partial(lambda memory, _, args: args[0] + swap(memory, args[0]), zeros())
        layer.register_forward_pre_hook(hook)
        return layer

    assert_rows_are_apart(factory)


@pytest.mark.parametrize("vectorises", [True, False])
def test_a_backward_hook_carries_nothing(vectorises):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(4, 1, dtype=torch.float64)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            if not vectorises:
                x.sum().item()
            outputs = super().forward(x)
            if outputs.requires_grad:
                outputs.register_hook(self.count)
            return outputs

        def count(self, gradient):
            self.calls = self.calls + 1
            return gradient * self.calls

    assert_rows_are_apart(Counting)


def test_code_and_sharing_survive_the_copy():
    missing = object()

    def recall(self, x):
        self.board["note"] = 0.0
        assert self.option is missing
        assert self.owner[0] is self is self.method()
        return self.library.tanh(self.op(zeros())) + self.child.board["note"]

    def factory():
        layer = Layer(recall, library=torch, op=torch.ops.aten.relu, option=missing)
        layer.child, layer.owner = nn.Module(), [layer]
        layer.board = layer.child.board = {}
        layer.method = MethodType(lambda self: self, layer)
        return layer

    assert_rows_are_apart(factory)


def test_what_cannot_be_copied_is_refused_where_there_is_a_guarantee():
    def factory():
        return nn.Sequential(Layer(lambda self, x: 0.0, held=[threading.Lock()]))

    model = RewindToDeleteClassifier(module=factory, max_steps=3)
    with pytest.raises(ValueError, match=r"'0\.held' cannot be copied"):
        model.fit(X, np.arange(6) % 2)
    model.set_params(certify=None).fit(X, np.arange(6) % 2)
    assert model.predict(X).shape == (6,)
