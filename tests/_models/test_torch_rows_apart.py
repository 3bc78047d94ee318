"""A row's gradient does not depend on its batch, whatever the layers.

The reference is plain autograd, on a new module that sees that row alone.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from skunlearn._models import torch_lookups, torch_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.func.vmap cannot",
    "ignore:There is a performance drop",
    "ignore:.*weight_norm. is deprecated",
)

N_ROWS, N_TOKENS = 7, 5
rng = np.random.default_rng(0)
TOKENS = rng.integers(N_TOKENS, size=(N_ROWS, 4))
TOKENS[1] = [0, 0, 4, 4]
SIGNALS = rng.normal(size=(N_ROWS, 4, 4))
ERRORS = rng.normal(size=(N_ROWS, 2))


class Net(nn.Module):
    """Computes ``call(x, *parts)``, and reads two outputs from it by a linear layer."""

    def __init__(self, call, *parts):
        super().__init__()
        self.call = call
        self.names = [f"part{place}" for place in range(len(parts))]
        for name, part in zip(self.names, parts, strict=True):
            setattr(self, name, part)
        self.head = nn.Linear(128, 2, bias=False)
        self.double()

    def forward(self, x):
        hidden = self.call(x, *(getattr(self, name) for name in self.names)).flatten(1)
        return self.head(F.pad(hidden.tanh(), (0, 128 - hidden.shape[1])))


def chain(*layers):
    return Net(lambda x, layers: layers(x), nn.Sequential(*layers))


def table(call, requires_grad=True):
    weight = nn.Parameter(torch.randn(N_TOKENS, 3), requires_grad)
    return Net(lambda x, weight: call(x.long(), weight), weight)


def own_table(call):
    """Give each row a table that depends on the row."""
    return table(lambda i, w: call(i, w * (1 + i.sum())))


def recurrent(kind, **options):
    return Net(lambda x, rnn: rnn(x)[0], kind(4, 3, batch_first=True, **options))


def encoder(dropout):
    return nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True)


def tied():
    embedding, decoder = nn.Embedding(N_TOKENS, 3, 0), nn.Linear(3, N_TOKENS)
    decoder.weight = embedding.weight
    return chain(embedding, decoder)


def write_the_row(x, weight):
    with torch.no_grad():
        weight.add_(x.double().mean())
    return weight[x]


def write_a_constant(x, weight):
    with torch.no_grad():
        weight.mul_(0.5)
    return weight[x]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * gradient.norm()


def hooked(x, layer):
    hidden = layer(x)
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: gradient * gradient.norm())
    return hidden


LOOKUPS = {
    "embedding": lambda: chain(nn.Embedding(5, 3)),
    "padding": lambda: chain(nn.Embedding(5, 3, padding_idx=0)),
    "last padding": lambda: chain(nn.Embedding(5, 3, padding_idx=-1)),
    "by frequency": lambda: chain(nn.Embedding(5, 3, 0, scale_grad_by_freq=True)),
    "sparse": lambda: chain(nn.Embedding(5, 3, 0, sparse=True)),
    "frozen": lambda: chain(nn.Embedding.from_pretrained(torch.randn(5, 3))),
    "bag mean": lambda: chain(nn.EmbeddingBag(5, 3, padding_idx=0)),
    "bag max": lambda: chain(nn.EmbeddingBag(5, 3, mode="max")),
    "bag sparse": lambda: chain(nn.EmbeddingBag(5, 3, mode="sum", sparse=True)),
    "bag by frequency": lambda: chain(nn.EmbeddingBag(5, 3, scale_grad_by_freq=True)),
    "tied": tied,
    "functional": lambda: table(lambda i, w: F.embedding(i, w, 4)),
    "functional sparse": lambda: table(lambda i, w: F.embedding(i, w, sparse=True)),
    "functional max_norm": lambda: table(lambda i, w: F.embedding(i, w, max_norm=1)),
    "functional bag": lambda: table(lambda i, w: F.embedding_bag(i, w, padding_idx=4)),
    "builtin": lambda: table(lambda i, w: torch.embedding(w, i, 0, False, True)),
    "index": lambda: table(lambda i, w: w[i]),
    "index_select": lambda: table(lambda i, w: w.index_select(0, i[0])[None]),
    "gather": lambda: table(lambda i, w: w.T.gather(1, i)),
    "sparse gather": lambda: table(
        lambda i, w: torch.gather(w, 0, i.T, sparse_grad=True).T
    ),
    "take": lambda: table(lambda i, w: w.take(i)),
    "take_along_dim": lambda: table(lambda i, w: w.T.take_along_dim(i, 1)[None]),
    "one_hot": lambda: table(lambda i, w: F.one_hot(i, 5).double() @ w),
    "scatter_add": lambda: table(lambda i, w: w.scatter_add(0, i.T, w[:4, :1])[None]),
    "index_add": lambda: table(lambda i, w: w.index_add(0, i[0], w[:4])[None]),
    "own embedding": lambda: own_table(lambda i, w: F.embedding(i, w, 0)),
    "own builtin": lambda: own_table(lambda i, w: torch.embedding(w, indices=i)),
    "own bag": lambda: own_table(F.embedding_bag),
    "own index": lambda: own_table(lambda i, w: w[i]),
    "own index_select": lambda: own_table(lambda i, w: w.index_select(0, i[0])[None]),
    "own gather": lambda: own_table(lambda i, w: w.T.gather(1, i)),
    "own take": lambda: own_table(lambda i, w: w.take(i)),
    "writes the row": lambda: table(write_the_row),
    "writes a constant": lambda: table(write_a_constant),
    "writes the row, frozen": lambda: table(write_the_row, False),
    "writes a constant, frozen": lambda: table(write_a_constant, False),
}
LAYERS = {
    "conv1d": lambda: chain(nn.Conv1d(4, 4, 3, 1, 1, 1, 2, padding_mode="circular")),
    "conv2d": lambda: chain(
        nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 2, 2), nn.MaxPool2d(2)
    ),
    "conv3d": lambda: chain(nn.Unflatten(1, (1, 2, 2)), nn.Conv3d(1, 2, 2)),
    "transposed": lambda: chain(nn.ConvTranspose1d(4, 2, 3, stride=2, groups=2)),
    "layer norm": lambda: chain(nn.Linear(4, 4), nn.LayerNorm(4)),
    "group norm": lambda: chain(nn.Linear(4, 4), nn.GroupNorm(2, 4)),
    "instance norm": lambda: chain(nn.Linear(4, 4), nn.InstanceNorm1d(4, affine=True)),
    "response norm": lambda: chain(nn.Linear(4, 4), nn.LocalResponseNorm(2)),
    "attention": lambda: Net(
        lambda x, heads: heads(x, x, x, key_padding_mask=x[..., 0] > x[:, :1, 0])[0],
        nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "attention over the batch": lambda: Net(
        lambda x, heads: heads(x, x, x)[0], nn.MultiheadAttention(4, 2)
    ),
    "encoder": lambda: chain(encoder(0.0)),
    "decoder": lambda: Net(
        lambda x, layer: layer(x, x.flip(1)),
        nn.TransformerDecoderLayer(4, 2, 8, 0.0, batch_first=True),
    ),
    "rnn": lambda: recurrent(nn.RNN),
    "lstm": lambda: recurrent(nn.LSTM, bidirectional=True),
    "gru": lambda: recurrent(nn.GRU, num_layers=2),
    "cell": lambda: Net(lambda x, cell: cell(x[:, 0], x[:, 1]), nn.GRUCell(4, 4)),
    "prelu": lambda: chain(nn.Linear(4, 4), nn.PReLU(4)),
    "bilinear": lambda: Net(lambda x, layer: layer(x, x), nn.Bilinear(4, 4, 2)),
    "in place": lambda: Net(lambda x, layer: layer(x.mul_(2)).relu_(), nn.Linear(4, 4)),
    "used twice": lambda: chain(*[nn.Linear(4, 4)] * 2),
    "unused": lambda: Net(lambda x, layer: x, nn.Linear(4, 4)),
    "orthogonal": lambda: chain(parametrizations.orthogonal(nn.Linear(4, 4))),
    "weight norm": lambda: chain(parametrizations.weight_norm(nn.Linear(4, 4))),
    "spectral norm": lambda: chain(parametrizations.spectral_norm(nn.Linear(4, 4))),
    "old weight norm": lambda: chain(nn.utils.weight_norm(nn.Linear(4, 4))),
    "old spectral norm": lambda: chain(nn.utils.spectral_norm(nn.Linear(4, 4))),
    "pruned": lambda: chain(prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5)),
    "batch mean": lambda: Net(lambda x, f: f(x + x.mean(0)) / len(x), nn.Linear(4, 4)),
    "batch cumsum": lambda: Net(lambda x, f: f(x).cumsum(0) / x.max(), nn.Linear(4, 4)),
    "batch norm": lambda: Net(
        lambda x, f: F.batch_norm(f(x), None, None, training=True), nn.Linear(4, 4)
    ),
    "branch": lambda: Net(lambda x, f: f(x) if x.sum() > 0 else x, nn.Linear(4, 4)),
    "own backward": lambda: Net(lambda x, f: Reversed.apply(f(x)), nn.Linear(4, 4)),
    "hook": lambda: Net(hooked, nn.Linear(4, 4)),
    "checkpoint": lambda: Net(
        lambda x, f: checkpoint(torch.sin, f(x), use_reentrant=False), nn.Linear(4, 4)
    ),
}
RANDOM = {
    "dropout": lambda: chain(nn.Linear(4, 4), nn.Dropout()),
    "channels": lambda: chain(nn.Linear(4, 4), nn.Dropout1d(), nn.AlphaDropout()),
    "encoder": lambda: chain(encoder(0.5)),
    "lstm": lambda: recurrent(nn.LSTM, num_layers=2, dropout=0.5),
    "weights": lambda: Net(
        lambda x, w: x @ F.dropout(w), nn.Parameter(torch.randn(4, 4))
    ),
}


def seeded(factory):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return factory()


def forward_pass(factory, X):
    rng = np.random.default_rng(0)
    model = torch_model.TorchModel(
        lambda: seeded(factory), 2, "cpu", rng, is_classifier=False, private=True
    )
    return model.forward(model.initial_weights(rng), X, per_row=True)


def in_a_batch(factory, X):
    """Return each row's outputs and gradient. Only its own error is not zero."""
    forward = forward_pass(factory, X)
    own_errors = (ERRORS * is_own[:, None] for is_own in np.eye(N_ROWS))
    return forward.outputs, np.array([*map(forward.gradient_sum, own_errors)])


def alone(factory, X):
    outputs, gradients = [], []
    for row, error in zip(X, ERRORS, strict=True):
        module = seeded(factory)
        output = module(torch.tensor(row[None]))[0]
        output.backward(torch.tensor(error))
        parts = [
            torch.zeros_like(p) if p.grad is None else p.grad.to_dense()
            for p in module.parameters()
            if p.requires_grad
        ]
        outputs.append(output.detach().numpy())
        gradients.append(torch.cat([part.ravel() for part in parts]).numpy())
    return np.array(outputs), np.array(gradients)


def assert_as_alone(factory, X):
    for ours, plain in zip(in_a_batch(factory, X), alone(factory, X), strict=True):
        assert_allclose(ours, plain, atol=1e-10)


@pytest.fixture(autouse=True)
def two_chunks(monkeypatch):
    chunks = [slice(0, 6), slice(6, 12)]  # the second has a single row
    monkeypatch.setattr(torch_model.TorchModel, "chunks", lambda *_, **__: chunks)


@pytest.mark.parametrize("name", [*LOOKUPS, *LAYERS])
def test_a_row_has_the_gradient_that_it_has_alone(name):
    assert_as_alone((LOOKUPS | LAYERS)[name], TOKENS if name in LOOKUPS else SIGNALS)


@pytest.mark.parametrize("token", [-1, -N_TOKENS - 1, N_TOKENS, 3 * N_TOKENS])
@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_does_what_it_does_alone(name, token):
    X = TOKENS.copy()
    X[2, 1] = token
    try:
        alone(LOOKUPS[name], X)
    except (IndexError, RuntimeError):
        with pytest.raises(
            (IndexError, RuntimeError), match=r"(?i)ind[ei]|idx|class v"
        ):
            forward_pass(LOOKUPS[name], X)
    else:
        assert_as_alone(LOOKUPS[name], X)


def test_without_the_range_check_a_row_reads_its_neighbours_table(monkeypatch):
    monkeypatch.setattr(torch_lookups, "_check_range", lambda *_: None)
    X = TOKENS.copy()
    X[2, 1] = N_TOKENS
    before = forward_pass(LOOKUPS["own embedding"], X).outputs
    X[3] = 0
    assert not np.allclose(
        forward_pass(LOOKUPS["own embedding"], X).outputs[2], before[2]
    )


@pytest.mark.parametrize("name", RANDOM)
def test_dropout_is_a_rows_own_and_the_same_in_its_gradient(name):
    outputs, gradients = in_a_batch(RANDOM[name], SIGNALS)
    others = np.concatenate([-SIGNALS[:3], SIGNALS[3:4], np.zeros((3, 4, 4))])
    assert_allclose(in_a_batch(RANDOM[name], others)[1][3], gradients[3], atol=1e-12)
    # The outputs are linear in the head, so its gradient gives them back.
    head = seeded(RANDOM[name]).head.weight.detach().numpy().ravel()
    assert_allclose(gradients[:, -len(head) :] @ head, (outputs * ERRORS).sum(axis=1))
    copies = forward_pass(RANDOM[name], SIGNALS[[0] * N_ROWS]).outputs
    assert len(np.unique(copies[:6], axis=0)) > 1


@pytest.mark.parametrize("name", LAYERS)
def test_a_row_that_overflows_spoils_no_other(name):
    X = SIGNALS.copy()
    X[2] = 1e308
    is_other = np.arange(N_ROWS) != 2
    errors = ERRORS * is_other[:, None]
    total = forward_pass(LAYERS[name], X).clipped_gradient_sum(errors, 0.1)
    gradients = alone(LAYERS[name], SIGNALS)[1][is_other]
    factors = 0.1 / np.maximum(np.linalg.norm(gradients, axis=1), 0.1)
    assert_allclose(total, factors @ gradients, atol=1e-10)


@pytest.mark.filterwarnings("error:torch.func.vmap cannot")
@pytest.mark.parametrize("name", ["padding", "sparse", "tied", "own embedding"])
def test_embeddings_are_not_run_in_turn(name):
    assert in_a_batch(LOOKUPS[name], TOKENS)[1].any()
