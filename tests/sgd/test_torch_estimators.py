"""The three kinds of estimator that take a PyTorch module."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits

from skunlearn import (
    DescentToDeleteClassifier,
    DescentToDeleteRegressor,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
    RewindToDeleteRegressor,
    audit,
)

torch = pytest.importorskip("torch")
nn = torch.nn

from torch.nn.utils.prune import l1_unstructured  # noqa: E402

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
X, y = load_digits(n_class=3, return_X_y=True)
images = (X / 16).reshape(-1, 1, 8, 8)
QUICK = {"max_steps": 20, "batch_size": 32, "learning_rate": 0.03, "random_state": 0}


def convolutional(n_outputs, norm=None):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, stride=2),
        norm or nn.GroupNorm(2, 4),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Flatten(),
        nn.Linear(36, n_outputs),
    )


def batch_normalised(n_outputs):
    return convolutional(n_outputs, nn.BatchNorm2d(4))


def frozen_features(n_outputs):
    module = convolutional(n_outputs)
    module[0].requires_grad_(False)
    return module


@pytest.fixture(autouse=True)
def repeatable_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (RewindToDeleteClassifier(module=convolutional, rewind=15), "private"),
        (RewindToDeleteClassifier(module=frozen_features, rewind=15), "private"),
        (RewindToDeleteClassifier(module=batch_normalised, certify=None), "none"),
        (DescentToDeleteClassifier(module=batch_normalised), "none"),
        (
            RateConstrainedDPClassifier(
                module=convolutional, constraints=None, epsilon=20, keep_data=True
            ),
            "private",
        ),
    ],
    ids=["prefix", "frozen", "plain", "descend", "private"],
)
def test_a_module_is_trained_saved_and_exported(estimator, kind, device):
    state = torch.get_rng_state()
    model = clone(estimator).set_params(**QUICK, device=device)
    saved = pickle.dumps(model.fit(images, y))
    assert b"torch._utils" not in saved
    loaded = pickle.loads(saved).unlearn([0, 1])
    assert_allclose(loaded.weights_, model.unlearn([0, 1]).weights_, atol=1e-4)
    assert torch.equal(state, torch.get_rng_state())
    assert model.certificate_.kind == kind
    assert model.score(images, y) > 0.8

    bare = pickle.loads(pickle.dumps(model.export()))
    assert len(pickle.dumps(bare)) < images.nbytes / 20
    assert bare.random_state is None
    assert model.certificate_.matches(bare)
    assert_array_equal(bare.predict_proba(images), model.predict_proba(images))
    logits = model.to_module()(torch.tensor(images, device=device).float())
    assert_allclose(logits.detach().cpu(), model.decision_function(images), atol=1e-4)
    model.set_params(device="cpu").unlearn([2])


@pytest.mark.filterwarnings("ignore:There are too few rows")
def test_private_training_under_a_constraint_takes_a_module():
    model = RateConstrainedDPClassifier(module=convolutional, epsilon=20, **QUICK)
    model.fit(images, y == 0, sensitive_features=np.arange(len(y)) % 2)
    assert model.score(images, y == 0) > 0.8
    assert any("pretrained" in text for text in model.certificate_.assumptions)


@pytest.mark.parametrize(
    "estimator",
    [
        RewindToDeleteClassifier(),
        RewindToDeleteClassifier(certify="output", smoothness=1, max_steps=2),
        RateConstrainedDPClassifier(constraints=None),
    ],
)
def test_batch_normalisation_is_refused_where_rows_must_stay_apart(estimator):
    with pytest.raises(ValueError, match=r"'1' \(BatchNorm2d\).*GroupNorm"):
        estimator.set_params(module=batch_normalised).fit(images, y)


def test_rewinding_also_rewinds_batch_statistics():
    model = RewindToDeleteClassifier(module=batch_normalised, certify=None, **QUICK)
    model.fit(images, y).unlearn([0]).unlearn([1])
    assert model.module_state_["1.num_batches_tracked"] == 20


def test_pretrained_weights_are_the_start_and_an_assumption():
    pretrained = frozen_features(3)
    before = {name: t.clone() for name, t in pretrained.state_dict().items()}
    model = RewindToDeleteClassifier(module=lambda: pretrained, **QUICK).fit(images, y)
    assert any("pretrained" in text for text in model.certificate_.assumptions)
    assert torch.equal(model.to_module()[0].weight, before["0.weight"])
    assert not torch.equal(model.to_module()[-1].weight, before["5.weight"])
    assert all(torch.equal(t, before[k]) for k, t in pretrained.state_dict().items())


@pytest.mark.parametrize("width", [1, 2])
def test_two_classes_take_one_logit_or_two(width):
    model = RewindToDeleteClassifier(module=lambda: nn.Linear(64, width), **QUICK)
    model.set_params(rewind=15).fit(sparse.csr_array(X / 16), y == 0)
    assert model.score(X / 16, y == 0) > 0.95
    assert model.predict_proba(X).shape == (len(X), 2)


def test_a_regressor_can_embed_integer_tokens():
    def factory():
        return nn.Sequential(nn.Embedding(5, 3), nn.Flatten(), nn.Linear(6, 1))

    tokens = np.random.default_rng(0).integers(5, size=(500, 2))
    price = 1000.0 * tokens.sum(axis=1)
    model = RewindToDeleteRegressor(module=factory, target_range=(0, 8000), **QUICK)
    model.set_params(max_steps=60, rewind=55).fit(tokens, price)
    assert model.unlearn([0]).score(tokens, price) > 0.9


def embedding(sparse=False):
    table = nn.Embedding(5, 3, padding_idx=0, sparse=sparse)
    return nn.Sequential(table, nn.Flatten(), nn.Linear(6, 1))


def bag(sparse=False):
    return nn.Sequential(nn.EmbeddingBag(5, 3, sparse=sparse), nn.Linear(3, 1))


def reparametrised(wrap):
    module = embedding()
    wrap(module[2], "weight")
    return module


TOKENS = np.random.default_rng(0).integers(5, size=(200, 2))
TAKE_A_MODULE = [
    RateConstrainedDPClassifier(constraints=None, keep_data=True),
    RewindToDeleteClassifier(),
    RewindToDeleteClassifier(certify=None),
    RewindToDeleteClassifier(certify="output", smoothness=1),
    RewindToDeleteRegressor(target_range=(-1, 1)),
    DescentToDeleteClassifier(),
    DescentToDeleteRegressor(target_range=(-1, 1)),
]


def on_tokens(estimator, module, tokens=TOKENS):
    model = clone(estimator).set_params(**QUICK, module=module)
    return model.fit(tokens, 1 * (TOKENS[:, 0] > 2)).unlearn([0])


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:The noise")
@pytest.mark.parametrize("layers", [embedding, bag])
@pytest.mark.parametrize("estimator", TAKE_A_MODULE)
def test_a_sparse_embedding_trains_as_a_dense_one_does(estimator, layers):
    model = pickle.loads(pickle.dumps(on_tokens(estimator, partial(layers, True))))
    assert_allclose(model.weights_, on_tokens(estimator, layers).weights_, atol=1e-4)
    assert model.to_module()[0].sparse
    assert_array_equal(model.export().predict(TOKENS), model.predict(TOKENS))


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:The noise")
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "wrap",
    [nn.utils.weight_norm, nn.utils.spectral_norm, partial(l1_unstructured, amount=2)],
)
@pytest.mark.parametrize("estimator", TAKE_A_MODULE)
def test_a_weight_that_a_hook_computes_is_trained_and_given_back(estimator, wrap):
    model = on_tokens(estimator, partial(reparametrised, wrap))
    bare = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model)).export()))
    assert model.certificate_.matches(bare)
    expected = getattr(model, "decision_function", model.predict)(TOKENS)
    module, tokens = copy.deepcopy(bare.to_module()), torch.tensor(TOKENS)
    last = module[2]  # its weight is right before any call, too
    by_hand = module[:2](tokens) @ last.weight.T + last.bias
    for outputs in (by_hand, module(tokens)):
        assert_allclose(outputs.detach()[:, 0], expected, rtol=1e-4, atol=1e-4)


def test_padding_stays_zero_without_noise():
    estimator = RateConstrainedDPClassifier(np.inf, constraints=None, keep_data=True)
    table = on_tokens(estimator, embedding).to_module()[0].weight
    assert table.any(dim=1).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("token", [-1, 5])
@pytest.mark.parametrize("estimator", TAKE_A_MODULE)
def test_a_token_out_of_range_is_an_error(estimator, token):
    tokens = TOKENS.copy()
    tokens[1:20] = token
    with pytest.raises(IndexError, match="out of range"):
        on_tokens(estimator, embedding, tokens)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module": nn.Linear(64, 3)}, "takes a factory"),
        ({"module": lambda: "a net"}, "must return a torch.nn.Module"),
        ({"module": lambda: nn.Linear(64, 4)}, "must return 3 output"),
        ({"module": lambda: nn.LazyLinear(3)}, "lazy layers"),
        ({"module": lambda: nn.Linear(64, 3).half()}, "float32"),
        ({"module": lambda: nn.Embedding(5, 3, max_norm=1)}, "max_norm"),
        ({"module": nn.Identity}, "no trainable"),
        ({"module": convolutional, "hidden_layer_sizes": 3}, "not both"),
        ({"module": convolutional, "device": "abacus"}, "cannot use device"),
        (
            {"module": convolutional, "certify": "output", "smoothness": 1},
            "ReLU has no finite smoothness",
        ),
    ],
)
def test_a_bad_module_is_refused_with_its_cause(params, message):
    with pytest.raises(ValueError, match=message):
        RewindToDeleteClassifier(**params).fit(X, y)


def test_a_factory_that_has_changed_is_noticed():
    width = [4]

    def factory():
        return nn.Sequential(nn.Linear(64, width[0]), nn.Linear(width[0], 3))

    model = DescentToDeleteClassifier(module=factory, max_steps=1).fit(X, y)
    width[0] = 5
    with pytest.raises(ValueError, match="other parameters than it did in fit"):
        model.predict(X)


def test_a_random_tensor_that_is_no_buffer_is_kept():
    class Projected(nn.Linear):
        def __init__(self):
            super().__init__(20, 3)
            self.projection = torch.randn(64, 20) / 64

        def forward(self, x):
            return super().forward(x @ self.projection)

    model = RewindToDeleteClassifier(module=Projected, **QUICK, rewind=18)
    assert model.fit(X, y).unlearn([0]).score(X, y) > 0.8
    logits = model.to_module()(torch.tensor(X).float()).detach()
    assert_allclose(logits, model.decision_function(X), atol=1e-4)


def test_the_audits_take_images_and_see_a_modules_weights():
    model = DescentToDeleteClassifier(module=convolutional, max_steps=1, batch_size=4)
    rows = images[:12], y[:12]
    assert audit.compare_to_retrain(model, *rows, 0, n_repeats=1).weight_distance > 0
    result = audit.empirical_epsilon(model, *rows, n_runs=8, confidence=0.5)
    assert result.claimed is None
