"""What every estimator built on these models shares: parameters, input, prediction."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._compat import StrOptions, set_classes
from ._digest import attributes
from ._models.losses import predicted_codes, probabilities
from ._models.network import ACTIVATIONS, Network
from ._models.protocol import Model
from ._rows import Labels, RowStore
from ._state import on_one_state
from .base import BaseUnlearner
from .base._protocol import Tags

NETWORK_CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", Integral],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "module": [callable, None],
    "device": [str],
}

# The first bounds a batch's activations, and the second the optimiser's state.
_MOST_HIDDEN_UNITS = 10**5
_MOST_WEIGHTS = 250_000_000

_PRETRAINED = (
    "The module's factory, and any pretrained weights that it loads, never saw these "
    "rows."
)
_STATELESS = "The module stores nothing of a row outside its layers, as in a global."
_MODULE_ATTRIBUTES = (
    "_architecture",
    "classes_",
    "feature_names_in_",
    "module_state_",
    "n_features_in_",
    "n_outputs_",
    "target_center_",
    "target_scale_",
    "weights_",
)


class NetworkMixin(BaseUnlearner):
    """An estimator whose model is linear, a dense network, or a PyTorch module."""

    _saved: tuple[str, ...] = ("_architecture",)

    hidden_layer_sizes: Sequence[int] | int
    activation: str
    module: Any
    device: str
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_rows(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        """Validate as `validate_data` does. Only a module may take images."""
        is_dense = self.module is None
        options.setdefault("dtype", [np.float64, np.float32] if is_dense else "numeric")
        return validate_data(
            self, X, y, accept_sparse="csr", allow_nd=not is_dense, **options
        )

    def __unlearning_tags__(self) -> Tags:
        return super().__unlearning_tags__()._replace(digested=("module",))

    def _hidden_widths(self) -> tuple[int, ...]:
        widths = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in widths):
            raise ValueError(
                "hidden_layer_sizes must hold positive integers, got "
                f"{self.hidden_layer_sizes!r}."
            )
        return tuple(widths)

    def _is_linear(self) -> bool:
        return self.module is None and not self._hidden_widths()

    def _new_model(
        self, n_outputs: int, rng: np.random.Generator, *, private: bool
    ) -> Model:
        """Build an untrained model. A `private` one must treat its rows separately."""
        hidden = self._hidden_widths()
        if self.module is not None:
            if hidden:
                raise ValueError("Give either module or hidden_layer_sizes, not both.")
            return self._torch_model(n_outputs, rng, private=private)
        if self.device != "cpu":
            raise ValueError(
                f"device={self.device!r} needs module=: the built-in models run on "
                "NumPy."
            )
        widths = (self.n_features_in_, *hidden, n_outputs)
        n_weights = sum((a + 1) * b for a, b in pairwise(widths))
        if hidden and (sum(hidden) > _MOST_HIDDEN_UNITS or n_weights > _MOST_WEIGHTS):
            raise ValueError(
                f"hidden_layer_sizes asks for {sum(hidden):,} hidden units and "
                f"{n_weights:,} weights. The limits are {_MOST_HIDDEN_UNITS:,} and "
                f"{_MOST_WEIGHTS:,}."
            )
        return Network(widths, self.activation)

    def _fitted_model(
        self, rng: np.random.Generator | None = None, state: Any = None
    ) -> Any:
        """Rebuild the model of `weights_`, or of a checkpoint that has this `state`."""
        check_is_fitted(self, "weights_")
        if "widths" in self._architecture:
            return Network(**self._architecture)
        model = self._torch_model(
            self.n_outputs_,
            rng or np.random.default_rng(0),
            state=self.module_state_ if state is None else state,
        )
        if [*map(list, model.shapes.items())] != self._architecture["parameters"]:
            raise ValueError("module= now makes other parameters than it did in fit.")
        return model

    def _torch_model(self, n_outputs: int, rng: Any, **options: Any) -> Any:
        from ._models.torch_model import TorchModel

        return TorchModel(
            self.module,
            n_outputs,
            self.device,
            rng,
            is_classifier=is_classifier(self),
            **options,
        )

    def _model_assumptions(self) -> tuple[str, ...]:
        """Say what a certificate must take on trust about the model."""
        return () if self.module is None else (_PRETRAINED, _STATELESS)

    def _set_weights(self, model: Any, weights: np.ndarray) -> None:
        """Record a trained model as plain data."""
        self.weights_ = weights
        self.n_outputs_ = model.n_outputs
        self.module_state_ = model.state()
        self._architecture: dict[str, Any] = (
            {"widths": list(model.widths), "activation": self.activation}
            if isinstance(model, Network)
            else {"parameters": [*map(list, model.shapes.items())]}
        )

    @available_if(lambda self: self.module is not None)
    @on_one_state
    def to_module(self) -> Any:
        """Return the trained PyTorch module, if ``module`` was given.

        Returns
        -------
        torch.nn.Module
            A new module in evaluation mode. A regressor's predicts
            ``(y - target_center_) / target_scale_``.
        """
        return self._fitted_model().to_module(self.weights_)

    def served(self) -> Any:
        if self.module is None:
            return self._plain_estimator()
        if "_rows" not in vars(self):
            return super().served()
        bare = type(self)(module=self.module, device=self.device)
        bare.__dict__.update(attributes(self, _MODULE_ATTRIBUTES))
        return bare

    def _plain_estimator(self) -> Any:
        """Return scikit-learn's equivalent of a dense model, fitted if this one is."""
        is_linear = self._is_linear()
        if is_classifier(self):
            plain = LogisticRegression() if is_linear else MLPClassifier()
        else:
            plain = Ridge() if is_linear else MLPRegressor()
        if "weights_" not in vars(self):
            return plain
        plain.__dict__.update(
            attributes(self, ("n_features_in_", "feature_names_in_", "classes_"))
        )
        if is_linear:
            plain.coef_ = np.array(self.coef_)
            plain.intercept_ = np.array(self.intercept_)[()]
            return plain
        plain.hidden_layer_sizes = tuple(self._architecture["widths"][1:-1])
        plain.activation = self._architecture["activation"]
        plain.coefs_ = [np.array(matrix) for matrix in self.coefs_]
        plain.intercepts_ = [np.array(biases) for biases in self.intercepts_]
        plain.n_layers_, plain.n_outputs_ = len(plain.coefs_) + 1, self.n_outputs_
        plain.out_activation_ = "identity"
        if is_classifier(self):
            plain.out_activation_ = "logistic" if self.n_outputs_ == 1 else "softmax"
            set_classes(plain, self.classes_)
        return plain

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        X = self._validate_rows(X, reset=False)
        return self._fitted_model().outputs(self.weights_, X)

    def _layers(self) -> list[np.ndarray]:
        """Return each dense layer's matrix, with the biases as its last row."""
        if self.module is not None:
            raise AttributeError("A module's layers are in to_module().")
        return self._fitted_model().layers(self.weights_)

    def _linear_layer(self) -> np.ndarray:
        layers = self._layers()
        if len(layers) > 1:
            raise AttributeError("A network has coefs_ and intercepts_ instead.")
        return layers[0]

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weight matrix, as in scikit-learn's networks."""
        return [layer[:-1] for layer in self._layers()]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, as in scikit-learn's networks."""
        return [layer[-1] for layer in self._layers()]


class NetworkClassifierMixin(NetworkMixin):
    """Predictions from logits."""

    classes: Any
    classes_: np.ndarray

    @on_one_state
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of ``classes_[1]``.
        """
        logits = self._outputs(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    @on_one_state
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of ``classes_``.
        """
        return probabilities(self._outputs(X))

    @on_one_state
    def predict(self, X: Any) -> np.ndarray:
        """Return the most likely class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            One label for each row.
        """
        codes = predicted_codes(self._outputs(X))
        return self.classes_[codes]

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's coefficients, with one row for each logit."""
        return self._linear_layer()[:-1].T

    @property
    def intercept_(self) -> np.ndarray:
        """A linear model's intercepts."""
        return self._linear_layer()[-1]

    def _read_labels(self, X: Any, y: Any, reset: bool) -> dict[str, Any]:
        X, y = self._validate_rows(X, y, reset=reset)
        check_classification_targets(y)
        return {"X": X, "y": Labels.of(y, self.classes)}

    def _set_classes(self, rows: RowStore) -> None:
        if len(classes := rows.labels("y")) < 2:
            raise ValueError(
                "This request would leave only one class, and no classifier can be "
                "fitted on one. Declare `classes` in fit to allow it."
                if len(rows.removed)
                else "Training needs at least 2 classes, but there is only 1 class: "
                f"{classes.tolist()}."
            )
        self.classes_ = classes.copy()

    def _migrate(self, rows: RowStore, saved_format: int) -> None:
        super()._migrate(rows, saved_format)
        self.__dict__.pop("_class_counts", None)
        if "y" in rows:
            is_declared = self._fit_params["classes"] is not None
            labels = Labels.of_codes(self.classes_, rows.retained("y"), is_declared)
            rows.put("y", rows.positions(), labels, "input")


class NetworkRegressorMixin(NetworkMixin):
    """Predictions of a model trained on ``(y - target_center_) / target_scale_``."""

    target_center_: float
    target_scale_: float

    @on_one_state
    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.

        Returns
        -------
        ndarray of shape (n_samples,)
            Predictions, in the unit of the targets given to `fit`.
        """
        return self._outputs(X)[:, 0] * self.target_scale_ + self.target_center_

    def _layers(self) -> list[np.ndarray]:
        *hidden, last = super()._layers()
        last = last * self.target_scale_
        last[-1] += self.target_center_
        return [*hidden, last]

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's coefficients, in the unit of the targets."""
        return self._linear_layer()[:-1, 0]

    @property
    def intercept_(self) -> float:
        """A linear model's intercept, in the unit of the targets."""
        return float(self._linear_layer()[-1, 0])
