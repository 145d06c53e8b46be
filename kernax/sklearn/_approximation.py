"""Transformers to features whose inner products are near a kernel's values."""

import types
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernax._data.arguments import whole_number
from kernax._data.types import Numbers
from kernax._kernels.base import Kernel
from kernax._kernels.stationary import RBF
from kernax._operators.base import require_memory
from kernax._operators.build import gram_operator
from kernax._runtime.status import warn_caller
from kernax.features._fourier import RandomFourier
from kernax.sklearn._base import KernelEstimator, as_key, assign
from kernax.sklearn._kernels import gamma_for, resolve
from kernax.sklearn._precision import in_float64
from kernax.sklearn._rows import Scorer, View, as_solution
from kernax.sklearn._types import Gamma, KernelChoice, Samples, Seed


class _Approximation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Nystroem(_Approximation):
    """k(x, C) K^-1/2, for some training rows C and their Gram matrix K.

    With the same `random_state` it gives the features of scikit-learn's.

    Args:
        kernel: A name such as "rbf", a kernax kernel, or a function of two rows.
        gamma: The factor on distances or products in a named kernel. None is 1 / features.
        coef0: The constant in the "poly" and "sigmoid" kernels. None is 1.
        degree: The power of the "poly" kernel. None is 3.
        kernel_params: Keywords for a kernel that is a function.
        n_components: The number of rows in C, and so of features.
        random_state: The seed that chooses them.
        n_jobs: It has no effect.

    Attributes:
        components_: The rows C.
        component_indices_: Their places among the training rows.
        normalization_: K^-1/2.

    >>> from kernax.sklearn import Nystroem
    >>> features = Nystroem(gamma=1, n_components=2).fit_transform([[0], [1]])
    >>> print(f"{features[0] @ features[1]:.3f}")
    0.368
    """

    def __init__(
        self,
        kernel: KernelChoice = "rbf",
        *,
        gamma: Gamma = None,
        coef0: float | None = None,
        degree: int | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Numbers | None = None) -> Self:
        """Draws the rows C.

        Args:
            X: The n rows to draw from.
            y: It is ignored.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, count = self._rows(X, reset=True), whole_number(self.n_components, "n_components")
        if count > X.shape[0]:
            warn_caller(f"n_components is {count}, but X has {X.shape[0]} rows. All are used.")
        given = {name: value for name, value in self.get_params(False).items() if value is not None}
        named = self.kernel_params if isinstance(self.kernel, str) else None
        options = {"gamma": None, "coef0": 1, "degree": 3, "kernel_params": None} | (named or {})
        chosen = check_random_state(self.random_state).permutation(X.shape[0])[:count]
        require_memory((len(chosen), 4 * len(chosen)), np.dtype(float), "Use fewer n_components.")
        self.component_indices_, self.components_ = chosen, X[chosen]
        kernel = resolve(types.SimpleNamespace(**options | given), self.kernel, X)
        view = View.of(kernel, self.components_)
        left, values, right = np.linalg.svd(view.matrix(self.components_))
        self.normalization_ = left / np.sqrt(np.maximum(values, 1e-12)) @ right
        self._scorer = Scorer.of(view, self.components_, as_solution(self.normalization_.T))
        self._n_features_out = len(chosen)
        return self

    def transform(self, X: Samples) -> np.ndarray:
        """The features of each row.

        Args:
            X: The m rows.

        Returns:
            (m, n_components).
        """
        return self._scores(X)


class RBFSampler(_Approximation):
    """Random Fourier features, by `kx.features.RandomFourier`.

    They come in pairs, which errs less than scikit-learn's single cosines.

    Args:
        gamma: The factor in exp(-gamma |x - z|^2), above 0, or "scale".
        n_components: The number of features.
        random_state: The seed of the frequencies.
        kernel: In place of `gamma`, a kernax `RBF`, `Matern`, `RationalQuadratic` or `Laplacian`.

    Attributes:
        kernel_: The `RandomFourier` kernel whose features these are.

    >>> from kernax.sklearn import RBFSampler
    >>> features = RBFSampler(n_components=20_000, random_state=0).fit_transform([[0], [1]])
    >>> print(f"{features[0] @ features[1]:.1f}")
    0.4
    """

    def __init__(
        self,
        *,
        gamma: Gamma = 1.0,
        n_components: int = 100,
        random_state: Seed = None,
        kernel: Kernel | None = None,
    ) -> None:
        assign(self, locals())

    def fit(self, X: Samples, y: Numbers | None = None) -> Self:
        """Draws the frequencies.

        Args:
            X: Rows like the data.
            y: It is ignored.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a parameter or an argument has a wrong shape or value.
        """
        X, count = self._rows(X, reset=True), whole_number(self.n_components, "n_components")
        kernel: Any = self.kernel or RBF.from_gamma(gamma_for(self.gamma, "rbf", X))
        key, like = as_key(self.random_state), np.zeros((1, X.shape[1]))
        self.kernel_ = RandomFourier.sample(kernel, like, count + count % 2, key=key)
        self._n_features_out = count
        return self

    def transform(self, X: Samples) -> np.ndarray:
        """The features of each row.

        Args:
            X: The m rows.

        Returns:
            (m, n_components).
        """
        check_is_fitted(self)
        X, count = self._rows(X, reset=False), self._n_features_out
        with in_float64(X.dtype == np.float64):
            features = gram_operator(self.kernel_, X, mode="factored").features
        return (np.asarray(features)[:, :count] * (1 + count % 2 / count) ** 0.5).astype(X.dtype)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernel_")
