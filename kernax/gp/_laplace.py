"""Classification by the Laplace approximation.

At the mode of the logistic fit, the likelihood has the slope and the curvature of a Gaussian one
with other targets and noises. So the latent function is a regression, on any of its routes.
"""

import math
from typing import Any

import equinox as eqx
import jax.scipy.special
import numpy as np
import scipy.special
from jax import Array
from jax.sharding import Mesh

from kernax._data import batches
from kernax._data.arguments import as_floats
from kernax._data.labels import as_labels
from kernax._data.types import KernelLike, Labels, Rows
from kernax._fitting.fit import logistic
from kernax._gaussian.evidence import Estimate, estimate_well
from kernax._gaussian.process import Process
from kernax._kernels.base import Kernel
from kernax._kernels.functions import as_kernel
from kernax._runtime import arrays
from kernax._runtime.arrays import either, xp
from kernax._runtime.programs import check, to_device
from kernax._runtime.status import nan_unless
from kernax._runtime.tracing import concrete
from kernax.gp._arguments import Frame, as_process
from kernax.gp._likelihood import is_kept
from kernax.gp._posterior import Posterior, as_posterior

_LARGEST_SCORE = 30
# A logistic variable is a normal one whose deviation is twice one of Kolmogorov's distribution.
_EDGES = np.linspace(0.2, 3.4, 129)
_VARIANCES, _SHARES = (_EDGES[1:] + _EDGES[:-1]) ** 2, -np.diff(scipy.special.kolmogorov(_EDGES))

_normal_cdf = either(scipy.special.ndtr, jax.scipy.special.ndtr)


class Laplace(eqx.Module):
    """A Gaussian process classifier. `classifier` and `fit_classifier` make one.

    Calling it gives `probabilities`.

    Attributes:
        latent: A `Posterior` of the log-odds for each class against the rest. With two classes
            there is one, for the second.
    """

    latent: tuple[Posterior, ...]
    _classes: tuple[Any, ...] = eqx.field(static=True)
    _label_type: np.dtype = eqx.field(static=True)

    @property
    def classes(self) -> np.ndarray:
        """The labels, sorted."""
        return np.array(self._classes, self._label_type)

    def __call__(self, Z: Rows) -> Array:
        """The same as `probabilities`.

        Args:
            Z: The m rows to classify.

        Returns:
            (m, classes).
        """
        return self.probabilities(Z)

    def probabilities(self, Z: Rows) -> Array:
        """The chance of each class, averaged over the posterior of the log-odds.

        Args:
            Z: The m rows to classify.

        Returns:
            (m, classes), in the order of `classes`. Each row adds up to 1.
        """
        return to_device(_probabilities([(own.mean(Z), own.variance(Z)) for own in self.latent]))

    def predict(self, Z: Rows) -> np.ndarray:
        """The most probable class.

        Args:
            Z: The m rows to classify.

        Returns:
            Their labels, (m,), on the host.

        Raises:
            TypeError: Under `jit` or `vmap`. There, use `probabilities(Z).argmax(1)`.
            ValueError: If a probability is NaN.
        """
        is_binary = len(self.latent) == 1
        scores = concrete(self.latent[0].mean(Z) if is_binary else self.probabilities(Z))
        if scores is None:
            raise TypeError("predict cannot run under jit or vmap. Use probabilities(Z).argmax(1).")
        if np.isnan(scores).any():
            raise ValueError("The probabilities hold NaN. Fit outside jit to see the cause.")
        return self.classes[(scores > 0).astype(int) if is_binary else scores.argmax(1)]

    def log_marginal_likelihood(self) -> Array:
        """The approximate log-probability of the labels, computed anew.

        Returns:
            A scalar with derivatives. With more than two classes, it is the sum over `latent`.
        """
        return sum(map(_evidence_of, self.latent[1:]), _evidence_of(self.latent[0]))

    def __hash__(self) -> int:
        return id(self)  # for jax.jit(classifier); the default would hash the arrays

    def __repr__(self) -> str:
        kernels = ", ".join(repr(own.kernel) for own in self.latent)
        return f"Laplace({len(self._classes)} classes, {kernels})"


@check
def _probabilities(moments: list[tuple[Array, Array]]) -> Array:
    means, variances = (xp.stack(part, 1) for part in zip(*moments, strict=True))
    if len(moments) == 1:
        means, variances = xp.hstack([-means, means]), xp.hstack([variances, variances])
    spreads = xp.sqrt(variances[..., None] + _VARIANCES.astype(means.dtype)[None, None])
    chances = _normal_cdf(means[..., None] / spreads) * _SHARES.astype(means.dtype)[None, None]
    chances = xp.sum(chances, -1) + xp.finfo(means.dtype).tiny
    return chances / xp.sum(chances, 1, keepdims=True)


def classifier(
    kernel: KernelLike,
    X: Rows,
    y: Labels,
    *,
    classes: Labels | None = None,
    mode: str = "auto",
    mesh: Mesh | None = None,
) -> Laplace:
    """Conditions a Gaussian process on labels, of which it gives the log-odds.

    Its mean is `kx.logistic` with `reg=1` and no intercept. More than two classes are taken one
    against the rest.

    Args:
        kernel: The prior covariance of the log-odds: a `Kernel`, or any function k(x, z).
        X: The n training rows.
        y: Their labels, (n,), of at least two classes.
        classes: The possible labels. They are needed only if `y` is traced.
        mode: As in `posterior`.
        mesh: Devices over which to share out the rows. None means one device.

    Returns:
        A `Laplace`.

    Raises:
        ValueError: If an argument has a wrong shape or value, or the kernel is not valid.
        SolveError: If the logistic fit fails.

    References:
        Rasmussen and Williams (2006), Gaussian processes for machine learning, chapter 3.

    >>> model = kx.gp.classifier(4 * kx.RBF(), [[0], [1], [4], [5]], ["a", "a", "b", "b"])
    >>> print(f"{model.probabilities([[2.5]])[0, 0]:.2f}", model.predict([[4.5]]))
    0.50 ['b']
    """
    processes, frame, names = for_each_class(kernel, X, y, classes, mode, mesh)
    return as_laplace([(as_kernel(kernel), own) for own in processes], frame, names)


def for_each_class(
    kernel: Any, X: Any, y: Any, classes: Any, mode: str, mesh: Mesh | None
) -> tuple[list[Process], Frame, np.ndarray]:
    """Processes whose targets are -1 and +1."""
    if np.ndim(y) != 1:
        raise ValueError(f"y has shape {np.shape(y)}. Give one label for each row.")
    process, frame = as_process(kernel, X, np.zeros(len(y)), noise=1, mode=mode, mesh=mesh)
    labels = as_labels(y, batches.size(process.X), None, classes)
    if concrete(labels.is_valid) is None:
        process = process._replace(is_valid=process.is_valid & labels.is_valid)
    signs = (2 * labels.one_hot() - 1).T[len(labels.classes) == 2 :, :, None]
    targets = (as_floats(own, "y", process.dtype) for own in signs)
    return [process._replace(targets=own) for own in targets], frame, labels.classes


def as_laplace(parts: list[tuple[Kernel, Process]], frame: Frame, classes: np.ndarray) -> Laplace:
    latent = tuple(as_posterior(kernel, _at_mode(own)[0], frame) for kernel, own in parts)
    return Laplace(latent, tuple(classes.tolist()), classes.dtype)


def _at_mode(process: Process) -> tuple[Process, Array]:
    """The regression, and what the labels' log-likelihood has beyond that of its targets."""
    labels, options = process.targets[:, 0], {"mode": process.mode, "mesh": process.mesh}
    model = logistic(process.kernel, process.X, labels, reg=1.0, fit_intercept=False, **options)
    targets, noise, excess = to_device(_gaussian(model(process.X), labels))
    return process._replace(targets=targets, noise=noise), excess


@check
def _gaussian(scores: Array, labels: Array) -> tuple[Array, Array, Array]:
    margins = xp.clip(scores * labels, -_LARGEST_SCORE, _LARGEST_SCORE)
    right, wrong = arrays.logistic(margins), arrays.logistic(-margins)
    excess = xp.sum(xp.log(right) + (xp.log(2 * math.pi / (right * wrong)) + wrong / right) / 2)
    return (scores + labels / right)[:, None], 1 / (right * wrong), excess


def laplace_estimate(process: Process, key: Array | None, probes: int) -> Estimate:
    regression, excess = _at_mode(process)
    found = estimate_well(regression, key, probes)
    return found._replace(value=found.value + excess)


def _evidence_of(latent: Posterior) -> Array:
    """A row's label is the side of the mode on which its target lies."""
    process = latent._process
    labels = xp.sign(process.targets - arrays.stop_gradient(latent._means(process.X)))
    found = laplace_estimate(process._replace(targets=arrays.stop_gradient(labels)), None, 64)
    return nan_unless(is_kept(found.status, process), found.value)
