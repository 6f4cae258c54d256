"""Text models as scikit-learn estimators."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

import starflow
from starflow import Model, StarflowError
from starflow.api import Array, to_numpy
from starflow_plugins.extras import needing_extra

with needing_extra("sklearn", "`starflow_plugins.estimators`", "scikit-learn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d


def _texts(given: Any) -> list[str]:
    texts = [] if isinstance(given, str) or getattr(given, "ndim", 1) != 1 else list(given)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError("X should be a list or one column of strings, with none missing")
    return texts


@dataclass(eq=False, repr=False, kw_only=True)
class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    """None leaves a setting to the preset."""

    preset: str = "balanced"
    dim: int | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    regularization: float | None = None
    ngrams: int | None = None
    min_count: int | None = None
    options: dict[str, Any] | None = None  # any others of the steps `text` and `train`
    random_state: int = 0
    threads: int | None = None

    def _train(self, columns: dict[str, list[str]], **fixed: Any) -> Model:
        given = {name: value for name, value in self.get_params().items() if value is not None}
        given |= given.pop("options", {}) | fixed
        try:
            return starflow.train("text", columns, seed=given.pop("random_state", 0), **given)
        except StarflowError as error:
            raise ValueError(str(error)) from error

    def _train_on_classes(self, texts: list[str], y: Any) -> tuple[Model, Array, Array]:
        """Also gives the classes, and each text's. The labels are the classes' numbers, so that
        any value can be a class."""
        check_consistent_length(texts, y)
        check_classification_targets(y)
        classes, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        columns = {"text": texts, "label": codes.astype(str).tolist()}
        return self._train(columns, answers="labels", loss="softmax"), classes, codes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


class TextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """Gives each text one class. The trained starflow model is `model_`."""

    def fit(self, X: Iterable[str], y: Any) -> Self:
        self.model_, self.classes_, codes = self._train_on_classes(_texts(X), y)
        self.class_prior_ = np.bincount(codes) / len(codes)
        return self

    def predict_proba(self, X: Iterable[str]) -> Array:
        """A text without a known word gets the classes' shares of the training data."""
        check_is_fitted(self)
        texts = _texts(X)
        found = self.model_.predict_many({"text": texts}, k=len(self.classes_))
        found = found.filter(found["name"].is_valid())
        shares = np.zeros((len(texts), len(self.classes_)))
        cells = to_numpy(found["query"]), to_numpy(found["name"].cast(pa.int64()))
        shares[cells] = to_numpy(found["probability"])
        shares[~shares.any(axis=1)] = self.class_prior_
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Iterable[str]) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class TextVectorizer(TransformerMixin, _TextEstimator):  # type: ignore[misc]
    """Gives each text a vector: one that tells the classes apart if `y` has classes, and otherwise
    one made of word vectors. The trained starflow model is `model_`."""

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        if y is not None and type_of_target(y) in ("binary", "multiclass"):
            self.model_ = self._train_on_classes(_texts(X), y)[0]
        else:
            self.model_ = self._train({"text": _texts(X)}, pairing="window")
        return self

    def transform(self, X: Iterable[str]) -> Array:
        check_is_fitted(self)
        return self.model_.embed(_texts(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.array([f"textvectorizer{i}" for i in range(self.model_.dim)], object)
