"""Gaussian processes: learning a length scale for each feature, and variances on many rows.

Every fit has a new process, so its time includes compilation. The peers start from length scales of
sqrt(features) / 2, an amplitude of 1 and a noise of 0.1. They use a Cholesky factor, and SciPy's
L-BFGS-B until a step gains less than 1e-5 for each row, as kernax does.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kernax as kx
from benchmarks import data as sets
from benchmarks.data import Data
from benchmarks.harness import Timing, chosen, in_new_process, installed, once
from benchmarks.memory import peak_gigabytes_so_far
from benchmarks.report import Peer, Result

TASKS = "kin40k", "protein", "elevators"
# Equal optima differ by this much in the mean log-density of the test rows.
TIE = 2e-3

Predictor = Callable[[Any], tuple[Any, Any]]
"""From rows to the means and the variances of their targets."""


def minimised(rows: int, objective: Any, start: Any, bounds: Any = None) -> tuple[Any, float]:
    def for_each_row(point: Any) -> Any:
        return tuple(part / rows for part in objective(point))

    bounds = [np.log([1e-5, 1e5])] * len(start) if bounds is None else bounds
    options = {"method": "L-BFGS-B", "jac": True, "bounds": bounds, "options": {"ftol": 1e-5}}
    found = scipy.optimize.minimize(for_each_row, start, **options)
    return found.x, found.fun


def first_logs(features: int) -> np.ndarray:
    return np.log([1, *[features**0.5 / 2] * features, 0.1])


def by_kernax(X: Any, y: Any) -> Predictor:
    post = kx.gp.fit(kx.RBF(np.ones(X.shape[1])), X, y, progress=False)
    return lambda Z: (post.mean(Z), post.variance(Z) + post.noise)


def by_scikit_learn(X: Any, y: Any) -> Predictor:
    kernel = 1.0 * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel()
    kernel = kernel.clone_with_theta(first_logs(X.shape[1]))
    model = GaussianProcessRegressor(kernel, optimizer=partial(minimised, len(y))).fit(
        np.float64(X), y
    )
    return lambda Z: (model.predict(Z), model.predict(Z, return_std=True)[1] ** 2)


def by_gpytorch(X: Any, y: Any) -> Predictor:
    torch, gpytorch = installed("torch"), installed("gpytorch")
    X, y, positive = torch.tensor(X), torch.tensor(y), gpytorch.constraints.Positive
    torch.set_flush_denormal(True)  # far rows have kernel values that would slow it severalfold
    logs: Any = {"transform": torch.exp, "inv_transform": torch.log}

    class Model(gpytorch.models.ExactGP):  # type: ignore[name-defined]
        def __init__(self) -> None:
            noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive(**logs))
            super().__init__(X, y, noise)
            rbf = gpytorch.kernels.RBFKernel(X.shape[1], lengthscale_constraint=positive(**logs))
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, outputscale_constraint=positive(**logs))

        def forward(self, Z: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(Z)), self.kernel(Z))

    model = Model()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    kernel = model.kernel
    own = [kernel.raw_outputscale, kernel.base_kernel.raw_lengthscale, model.likelihood.raw_noise]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        torch.nn.utils.vector_to_parameters(torch.tensor(point, dtype=X.dtype), own)
        with gpytorch.settings.max_cholesky_size(10**6):
            loss = -len(y) * evidence(model(X), y)
            slopes = torch.autograd.grad(loss, own)
        return loss.item(), torch.cat([slope.ravel() for slope in slopes]).double().numpy()

    best = minimised(len(y), objective, first_logs(X.shape[1]))[0]
    torch.nn.utils.vector_to_parameters(torch.tensor(best, dtype=X.dtype), own)

    def predict(Z: Any) -> tuple[Any, Any]:
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(10**6):
            found = model.likelihood(model.eval()(torch.tensor(Z)))
            return found.mean.numpy(), found.variance.numpy()

    return predict


def by_tinygp(X: Any, y: Any) -> Predictor:
    tinygp = installed("tinygp")

    def process(logs: Any, X: Any) -> Any:
        kernel = jnp.exp(logs[0]) * tinygp.kernels.ExpSquared()
        return tinygp.GaussianProcess(kernel, X / jnp.exp(logs[1:-1]), diag=jnp.exp(logs[-1]))

    loss = jax.jit(jax.value_and_grad(lambda logs, X, y: -process(logs, X).log_probability(y)))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = loss(point, X, y)  # SciPy would stop at a value that is not finite
        return float(np.nan_to_num(value, nan=1e9, posinf=1e9)), np.nan_to_num(np.float64(slopes))  # type: ignore[return-value]

    best = minimised(len(y), objective, first_logs(X.shape[1]))[0]

    def predict(Z: Any) -> tuple[Any, Any]:
        found = process(best, X).condition(y, Z / np.exp(best[1:-1]), diag=np.exp(best[-1])).gp
        return found.mean, found.variance

    return predict


PEERS = {"sklearn": by_scikit_learn, "gpytorch": by_gpytorch, "tinygp": by_tinygp}


def fitted(fit: Callable[[Any, Any], Predictor], data: Data, calls: int) -> tuple[Any, ...]:
    """The mean log-density of 2,000 test rows, and the seconds of each call."""
    for name in PEERS if fit is not by_kernax else ():
        installed(name)  # imports are not timed
    runs = [once(lambda: fit(data.X, data.y)) for _ in range(calls)]
    mean, variance = runs[0][0](data.X_test[:2000])
    density = scipy.stats.norm(mean, np.sqrt(variance)).logpdf(data.y_test[:2000]).mean()
    return density, *(seconds for _, seconds in runs)


def table(name: str, args: Any, rows: int | None) -> Data:
    data = sets.generated_regression() if args.folder is None else sets.load(args.folder, name)
    return data.head(rows).standardised().with_standard_targets()


def fits(args: Any) -> Iterator[Result]:
    for name in chosen(TASKS, args) if args.folder else ["generated"]:
        data = table(name, args, args.rows or 3000)
        data = data._replace(y=np.float32(data.y))  # type: ignore[arg-type]
        density, *seconds = in_new_process(fitted, by_kernax, data, 2)
        work, timing = f"GP fit, {name}, {len(data.y):,}", Timing(None, *seconds)
        if args.no_peer:
            yield Result(work, timing, f"log-density {density:.4f}", True)
        for module in () if args.no_peer else filter(installed, PEERS):
            theirs, their_seconds = in_new_process(fitted, PEERS[module], data, 1)
            peer = Peer(module, their_seconds, f"{theirs:.4f}")
            yield Result(work, timing, f"log-density {density:.4f}", density > theirs - TIE, peer)


def on_all_rows(data: Data, learned: Any, inducing: int | None) -> tuple[Any, ...]:
    kernel, noise = learned
    options: Any = {"noise": noise, "mean": "constant", "inducing": inducing}
    post, conditioning = once(lambda: kx.gp.posterior(kernel, data.X, data.y, **options))
    (lower, upper), predicting = once(lambda: post.interval(data.X_test))
    coverage = np.mean((lower <= data.y_test) & (data.y_test <= upper))
    text = f"{conditioning:.0f} + {predicting:.0f} s, {peak_gigabytes_so_far():.2f} GB, "
    text += f"RMSE {data.rmse((lower + upper) / 2):.4f}, 95% covers {coverage:.1%}"
    if post.route == "iterative":
        variance, error = post.variance(data.X_test[:16]), post.variance_error(data.X_test[:16])
        excess = np.sqrt(variance / (variance - error)) - 1
        text += f", deviations {np.median(excess):.1%} too wide, at most {excess.max():.1%}"
    return text, 0.93 <= coverage <= 0.97


def at_scale(args: Any) -> Iterator[Result]:
    """The hyperparameters come from 8,000 rows, or for the sine from 3,000."""
    for name in chosen(("protein", "kin40k", "sine"), args) if args.folder else ["sine"]:
        is_sine = name == "sine"
        data = sets.sine(args.rows or 2_000_000) if is_sine else table(name, args, args.rows)
        some = data.head(3000 if is_sine else 8000)
        post = kx.gp.fit(kx.RBF(np.ones(data.X.shape[1])), some.X, some.y, progress=False)
        learned = jax.device_get((post.kernel, post.noise))
        found = in_new_process(on_all_rows, data, learned, 512 if is_sine else None)
        yield Result(f"GP, {name}, {len(data.y):,}", None, *found)
