import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skunlearn._models.losses import log_loss_errors
from skunlearn._models.network import Network

torch = pytest.importorskip("torch")
nn = torch.nn

from skunlearn._models import torch_model  # noqa: E402

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
UNITS = np.repeat(np.arange(6), [1, 9, 2, 3, 1, 4])


def build(factory, n_outputs=3, device="cpu"):
    rng = np.random.default_rng(0)
    model = torch_model.TorchModel(
        factory, n_outputs, device, rng, is_classifier=True, private=True
    )
    return model, model.initial_weights(rng)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3),
        nn.GroupNorm(2, 4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 3),
    ).double()


class RandomFeatures(nn.Module):
    """Has random constants in places that PyTorch does not look in."""

    def __init__(self):
        super().__init__()
        self.parts = {"projections": [torch.randn(4, 4)], "layer": nn.Linear(4, 4)}
        self.head = nn.Linear(4, 3)

    def forward(self, rows):
        return self.head(self.parts["layer"](rows @ self.parts["projections"][0]))


def test_random_tensors_inside_attributes_are_kept(batch):
    X, (model, weights) = batch[0], build(RandomFeatures)
    rng, state = np.random.default_rng(1), model.state()
    rebuilt = torch_model.TorchModel(
        RandomFeatures, 3, "cpu", rng, is_classifier=True, state=state
    )
    expected = model.outputs(weights, X)
    assert_allclose(rebuilt.outputs(weights, X), expected, atol=1e-5)
    outputs = rebuilt.to_module(weights)(torch.tensor(X).float())
    assert_allclose(outputs.detach(), expected, atol=1e-5)


@pytest.fixture
def small_chunks(monkeypatch):
    """Three rows of four features a chunk, so that most chunks are run twice."""
    monkeypatch.setattr(torch_model, "_INPUT_CELLS", 12)
    monkeypatch.setattr(torch_model, "_ACCELERATOR_FACTOR", 1)


@pytest.fixture
def batch():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(20, 3)) * np.logspace(-2, 1, 20)[:, None]
    return rng.normal(size=(20, 4)), errors


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("limit", "units"),
    [(1.0, None), (np.arange(1.0, 21), None), (1.0, UNITS), (np.arange(1.0, 7), UNITS)],
)
def test_a_linear_module_matches_the_numpy_model(
    batch, small_chunks, limit, units, device
):
    X, errors = batch
    model, weights = build(lambda: nn.Linear(4, 3), device=device)

    def numpy_order(flat):
        return np.r_[flat[:12].reshape(3, 4).T.ravel(), flat[12:]]

    expected = Network((4, 3)).forward(numpy_order(weights), X, per_row=True)
    forward = model.forward(weights, X, per_row=True)
    assert_allclose(forward.outputs, expected.outputs, atol=1e-5)
    assert_allclose(
        numpy_order(forward.clipped_gradient_sum(errors, limit, units)),
        expected.clipped_gradient_sum(errors, limit, units),
        atol=1e-5,
    )
    for per_row in (False, True):
        total = model.forward(weights, X, per_row=per_row).gradient_sum(errors)
        assert_allclose(numpy_order(total), expected.gradient_sum(errors), atol=1e-4)


def test_opacus_agrees_on_a_convolutional_network():
    opacus = pytest.importorskip("opacus")
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(16, 1, 8, 8)), rng.integers(3, size=16)
    model, weights = build(convolutional)
    peer = opacus.GradSampleModule(
        model.to_module(weights).train(), loss_reduction="sum"
    )
    optimizer = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(peer.parameters(), lr=1),
        noise_multiplier=0,
        max_grad_norm=6.0,
        expected_batch_size=16,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook")
        logits = peer(torch.tensor(X))
        nn.functional.cross_entropy(logits, torch.tensor(y), reduction="sum").backward()
    norms = torch.cat([g.flatten(1) for g in optimizer.grad_samples], 1).norm(dim=1)
    assert norms.min() < 6.0 < norms.max()
    optimizer.clip_and_accumulate()
    expected = torch.cat([p.summed_grad.ravel() for p in peer.parameters()])

    forward = model.forward(weights, X, per_row=True)
    total = forward.clipped_gradient_sum(log_loss_errors(forward.outputs, y), 6.0)
    assert_allclose(total, expected, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_chunk_that_runs_twice_keeps_its_dropout(batch, small_chunks, device):
    X, errors = batch
    model, weights = build(
        lambda: nn.Sequential(nn.Linear(4, 3), nn.Dropout()), device=device
    )
    forward = model.forward(weights, X, per_row=True)
    kept = forward.outputs != 0
    assert 0.3 < kept.mean() < 0.7
    biases = forward.gradient_sum(errors)[12:]
    assert_allclose(biases, (2 * errors * kept).sum(axis=0), atol=1e-4)


def test_a_module_cannot_mix_rows_in_a_private_pass(batch):
    class Mixing(nn.Linear):
        def forward(self, x):
            return super().forward(x + 100 * x.mean(dim=0))

    X, errors = batch
    model, weights = build(lambda: Mixing(4, 3))
    with_it, without = (
        model.forward(weights, X[k:], per_row=True).clipped_gradient_sum(errors[k:], 1)
        for k in (0, 1)
    )
    assert np.linalg.norm(with_it - without) <= 1 + 1e-5
    assert_allclose(model.outputs(weights, X)[1:], model.outputs(weights, X[1:]), 1e-5)


def test_a_private_pass_leaves_no_trace_in_buffers(batch):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(4, 3)
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    model, weights = build(Counting)
    model.forward(weights, batch[0], per_row=True)
    assert model.state()["calls"] == 0


@pytest.mark.parametrize("units", [None, np.arange(20)])
def test_an_overflowing_row_and_an_empty_batch_add_nothing(batch, units):
    X, errors = batch
    model, weights = build(lambda: nn.Linear(4, 3))
    others = model.forward(weights, X[1:], per_row=True)
    X[0] = 1e300
    forward = model.forward(weights, X, per_row=True)
    assert_allclose(
        forward.clipped_gradient_sum(errors, 1.0, units),
        others.clipped_gradient_sum(errors[1:], 1.0),
        atol=1e-5,
    )
    empty = model.forward(weights, X[:0], per_row=True)
    total = empty.clipped_gradient_sum(errors[:0], 1.0, units if units is None else [])
    assert_array_equal(total, np.zeros(15))


def test_per_row_gradients_come_in_bounded_chunks():
    model, _ = build(lambda: nn.Linear(1000, 1000), 1000)
    chunk, *_ = model.chunks(np.empty((512, 1000)), per_row=True)
    assert (chunk.stop - chunk.start) * model.n_weights <= 2**24


class Remembering(nn.Linear):
    """Adds the last call's input to this one's, as a stateful recurrence would."""

    def __init__(self, vectorises):
        super().__init__(4, 3)
        self.vectorises, self.last, self.log = vectorises, 0.0, [0.0]
        self.register_buffer("carry", None)

    def forward(self, x):
        mixed = x + self.last + self.log[-1]
        mixed = mixed if self.carry is None else mixed + self.carry
        self.carry = x.detach()
        self.last = x.detach() if self.vectorises else x.sum().item()
        self.log.append(self.last)
        return super().forward(mixed)


@pytest.mark.filterwarnings("ignore:torch.func.vmap cannot")
@pytest.mark.parametrize("vectorises", [True, False])
def test_attributes_carry_nothing_from_row_to_row(batch, small_chunks, vectorises):
    X = batch[0][:18]
    model, weights = build(lambda: Remembering(vectorises))
    expected = X @ weights[:12].reshape(3, 4).T + weights[12:]
    assert_allclose(model.forward(weights, X, per_row=True).outputs, expected, 0, 1e-5)
    assert_allclose(model.outputs(weights, X), expected, 0, 1e-5)


def test_a_module_that_vmap_cannot_run_is_clipped_row_by_row(batch):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cells = nn.LSTM(2, 3, batch_first=True).double()

        def forward(self, x):
            return self.cells(x)[0][:, -1]

    X, errors = batch[0].reshape(20, 2, 2), batch[1]
    model, weights = build(Recurrent)
    with pytest.warns(UserWarning, match="one at a time"):
        forward = model.forward(weights, X, per_row=True)
    plain, expected = model.to_module(weights), 0
    for row, error in zip(torch.tensor(X), torch.tensor(errors), strict=True):
        parts = torch.autograd.grad(plain(row[None])[0], [*plain.parameters()], error)
        gradient = torch.cat([part.ravel() for part in parts]).numpy()
        expected += gradient / max(np.linalg.norm(gradient), 1)
    assert_allclose(forward.clipped_gradient_sum(errors, 1.0), expected, atol=1e-9)
