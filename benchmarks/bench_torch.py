"""PyTorch modules

A GroupNorm residual network of about 13,000 weights, on MNIST 5k, on the CPU. A step
has a batch of 256, per-row clipping, noise and Adam on both sides, and leaves out
Opacus's data loader. Each accuracy is from one seed, on the test rows.

MNIST has no sensitive attribute, so the constrained task is made up: tell even digits
from odd, with demographic parity between heavy and light strokes. The gap is that of
the training rows. Rewinding and descending use all ten classes, and delete 10% of
the rows.
"""

import warnings
from itertools import repeat

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

from skunlearn import (
    DescentToDeleteClassifier,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
)
from skunlearn._models.losses import log_loss_errors
from skunlearn._models.torch_model import TorchModel
from skunlearn._rows import Batch as Table
from skunlearn._rows import open_rows
from skunlearn._solvers.sgd.batches import Batch
from skunlearn._solvers.sgd.optimizers import Adam
from skunlearn._solvers.sgd.training import Objective

from .harness import Figure, duration, seconds

BATCH = 256
CASE = "residual network"


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


def residual_network(n_outputs):
    def normalised(*sizes, **options):
        return nn.Conv2d(*sizes, **options), nn.GroupNorm(4, sizes[1])

    return nn.Sequential(
        *normalised(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.AvgPool2d(2),
        Residual(
            *normalised(16, 16, 3, padding=1),
            nn.ReLU(),
            *normalised(16, 16, 3, padding=1),
        ),
        *normalised(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(288, n_outputs),
    )


def run(data):
    torch.set_num_threads(1)
    mnist = data.mnist()
    X, X_test = (
        pixels.reshape(-1, 1, 28, 28).astype(np.float32)
        for pixels in (mnist.X, mnist.X_test)
    )
    yield step_against_opacus(X[:BATCH], mnist.y[:BATCH])
    yield from under_a_constraint(X, mnist.y % 2 == 0, X_test, mnist.y_test % 2 == 0)
    yield from rewind_against_descend(X, mnist.y, X_test, mnist.y_test)


def step_against_opacus(X, y, device="cpu"):
    rng = np.random.default_rng(0)
    model = TorchModel(residual_network, 10, device, rng, is_classifier=True)
    weights, adam = model.initial_weights(rng), Adam(1e-3)
    rows = open_rows(Table.of({"X": X, "y": y}, None), "nothing")
    gradient = Objective(model, rows, log_loss_errors).private(
        repeat(Batch(np.arange(len(y)), None)), 1.0, 1.0, len(y), rng
    )
    peer = GradSampleModule(residual_network(10).to(device))
    optimizer = DPOptimizer(
        torch.optim.Adam(peer.parameters()),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        expected_batch_size=len(y),
    )
    images, labels = torch.tensor(X, device=device), torch.tensor(y, device=device)

    def our_step():
        adam.step(weights, gradient(weights))

    def their_step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(peer(images), labels).backward()
        optimizer.step()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook")
        turns = [(seconds(our_step, 3), seconds(their_step, 3)) for _ in range(9)]
    ours, theirs = np.median(turns, axis=0)
    detail = f"{duration(ours)} against {duration(theirs)}"
    measure = "private step over Opacus's"
    return Figure(CASE, measure, ours / theirs, "×", at_most=1.25, detail=detail)


def under_a_constraint(X, y, X_test, y_test):
    is_heavy = X.mean(axis=(1, 2, 3)) > 0.13
    for name, constraints in (("none", None), ("parity 0.1", "demographic_parity")):
        model = RateConstrainedDPClassifier(
            module=residual_network,
            constraints=constraints,
            bound=0.1,
            max_steps=300,
            batch_size=BATCH,
            random_state=0,
        ).fit(X, y, sensitive_features=is_heavy)
        said_even = model.predict(X)
        gap = abs(said_even[is_heavy].mean() - said_even[~is_heavy].mean())
        case = f"{CASE}, ε = 1, constraint: {name}"
        score = model.score(X_test, y_test)
        yield Figure(case, "accuracy", score, detail=f"gap {gap:.3f}")


def rewind_against_descend(X, y, X_test, y_test):
    shared = {"module": residual_network, "batch_size": BATCH, "random_state": 0}
    rewinding = {"max_steps": 300, "rewind": 30, **shared}
    methods = {
        "rewind, ε = 1": RewindToDeleteClassifier(**rewinding),
        "rewind, uncertified": RewindToDeleteClassifier(certify=None, **rewinding),
        "descend, uncertified": DescentToDeleteClassifier(
            max_steps=300, descent_steps=30, **shared
        ),
    }
    deleted = np.arange(len(y) // 10)

    def figure(name, model, detail):
        on_deleted = model.score(X[deleted], y[deleted])
        detail = f"{on_deleted:.3f} on the deleted rows; {detail}"
        score = model.score(X_test, y_test)
        return Figure(f"{CASE}, {name}", "accuracy", score, detail=detail)

    for name, model in methods.items():
        fit = seconds(lambda model=model: model.fit(X, y))
        request = seconds(lambda model=model: model.unlearn(deleted))
        yield figure(name, model, f"request {duration(request)}, fit {duration(fit)}")

    def from_scratch(**settings):
        model = RewindToDeleteClassifier(certify=None, **shared, **settings)
        return model.fit(X[len(deleted) :], y[len(deleted) :])

    yield figure("retraining", from_scratch(max_steps=300, rewind=30), "300 steps")
    controls = (
        from_scratch(max_steps=30, rewind=30, learning_rate=rate)
        for rate in (0.005, 0.01, 0.02, 0.04)
    )
    best = max(controls, key=lambda model: model.score(X_test, y_test))
    yield figure("30 steps from scratch", best, f"best step, {best.learning_rate}")
