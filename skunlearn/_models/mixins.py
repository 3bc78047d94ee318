"""What every estimator built on these models shares: parameters, input, prediction."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skunlearn._compat import StrOptions
from skunlearn._models.losses import predicted_codes, probabilities
from skunlearn._models.network import ACTIVATIONS, Network
from skunlearn._models.protocol import Model

NETWORK_CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", Integral],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "module": [callable, None],
    "device": [str],
}


def encode_labels(y: np.ndarray, declared: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, declared or else inferred, and each label's code."""
    check_classification_targets(y)
    present, codes = np.unique(y, return_inverse=True)
    classes = present if declared is None else np.unique(declared)
    if len(classes) < 2:
        raise ValueError(
            f"Training needs at least 2 classes, but there is only 1 class: "
            f"{classes.tolist()}."
        )
    position = {label: code for code, label in enumerate(classes.tolist())}
    unknown = [label for label in present.tolist() if label not in position]
    if unknown:
        raise ValueError(f"y has labels that are not in `classes`: {unknown[:5]}.")
    return classes, np.array([position[label] for label in present.tolist()])[codes]


class NetworkMixin:
    """An estimator whose model is linear, a dense network, or a PyTorch module."""

    hidden_layer_sizes: Sequence[int] | int
    activation: str
    module: Any
    device: str
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = True
        return tags

    def _validate_rows(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        """Validate as `validate_data` does. Only a module may take images."""
        return validate_data(
            self,
            X,
            y,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            allow_nd=self.module is not None,
            **options,
        )

    def _hidden_widths(self) -> tuple[int, ...]:
        widths = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, Integral) and width > 0 for width in widths):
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
        return self._network(n_outputs)

    def _fitted_model(self) -> Model:
        """Rebuild the model that `weights_` belongs to."""
        return self._network(self.n_outputs_)

    def _model_assumptions(self) -> tuple[str, ...]:
        """Say what a certificate must take on trust about the model."""
        return ()

    def _network(self, n_outputs: int) -> Network:
        widths = (self.n_features_in_, *self._hidden_widths(), n_outputs)
        return Network(widths, self.activation)

    def _set_weights(self, model: Model, weights: np.ndarray) -> None:
        """Record a trained model as plain data."""
        self.weights_ = weights
        self.n_outputs_ = model.n_outputs
        self.module_state_ = model.state()

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        X = self._validate_rows(X, reset=False)
        return self._fitted_model().outputs(self.weights_, X)

    def _layers(self) -> list[np.ndarray]:
        """Return each dense layer's matrix, with the biases as its last row."""
        if self.module is not None:
            raise AttributeError("A module's layers are in to_module().")
        check_is_fitted(self, "weights_")
        return self._network(self.n_outputs_).layers(self.weights_)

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

    def _fill_plain(self, plain: Any) -> Any:
        """Copy the fitted layers into an unfitted scikit-learn estimator."""
        for name in ("n_features_in_", "feature_names_in_", "classes_"):
            if hasattr(self, name):
                setattr(plain, name, getattr(self, name))
        if self._is_linear():
            plain.coef_ = np.array(self.coef_)  # type: ignore[attr-defined]
            plain.intercept_ = np.array(self.intercept_)[()]  # type: ignore[attr-defined]
            return plain
        plain.set_params(
            hidden_layer_sizes=self._hidden_widths(), activation=self.activation
        )
        plain.coefs_ = [np.array(matrix) for matrix in self.coefs_]
        plain.intercepts_ = [np.array(biases) for biases in self.intercepts_]
        plain.n_layers_ = len(plain.coefs_) + 1
        plain.n_outputs_ = self.n_outputs_
        return plain


class NetworkClassifierMixin(NetworkMixin):
    """Predictions from logits. The estimator sets `classes_`."""

    classes_: np.ndarray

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

    def _plain_estimator(self) -> Any:
        """Return scikit-learn's equivalent of this model. A module has none."""
        if self.module is not None:
            return None
        if self._is_linear():
            return self._fill_plain(LogisticRegression())
        plain = self._fill_plain(MLPClassifier())
        plain.out_activation_ = "logistic" if self.n_outputs_ == 1 else "softmax"
        plain._label_binarizer = LabelBinarizer().fit(self.classes_)
        return plain


class NetworkRegressorMixin(NetworkMixin):
    """Predictions of a model trained on ``(y - target_center_) / target_scale_``."""

    target_center_: float
    target_scale_: float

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

    def _plain_estimator(self) -> Any:
        """Return scikit-learn's equivalent of this model. A module has none."""
        if self.module is not None:
            return None
        if self._is_linear():
            return self._fill_plain(Ridge())
        plain = self._fill_plain(MLPRegressor())
        plain.out_activation_ = "identity"
        return plain
