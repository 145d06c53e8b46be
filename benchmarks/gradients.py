"""A validation loss and its gradient in the length scale and `reg`, beside the fit alone."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import kernax as kx
from benchmarks import ridge, svm
from benchmarks.data import Data
from benchmarks.harness import Table, arguments, machine, timed

VALIDATION_ROWS = 1000
CPU_ROWS = 10_000
PEER_ROWS = 300


def problems(folder: Path | None, names: list[str] | None) -> Iterator[tuple[str, Data, Any]]:
    """Each with the logarithms of its length scale and `reg`."""
    on_cpu = jax.default_backend() == "cpu"
    svms, ridges = ([n for n in names or () if n in module.TASKS] for module in (svm, ridge))
    if svms or not names:
        for name, data, C, gamma in svm.problems(folder, svms, not on_cpu):
            yield (
                name,
                data.head(CPU_ROWS if on_cpu else None),
                np.log([(2 * gamma) ** -0.5, 1 / C]),
            )
    if ridges or not names:
        for name, data, gamma in ridge.problems(folder, ridges, CPU_ROWS):
            yield name, data.with_standard_targets(), np.log([(2 * gamma) ** -0.5, ridge.REG])


def fit(logs: Array, data: Data, solver: kx.Solver | None = None) -> kx.Model:
    lengthscale, reg = jnp.exp(logs)
    if data.y.dtype.kind == "i":
        return kx.svm(kx.RBF(lengthscale), data.X, data.y, C=1 / reg, solver=solver)
    return kx.ridge(kx.RBF(lengthscale), data.X, data.y, reg=reg)


def judged(scores: Callable[[Any], Array], data: Data) -> Array:
    loss = kx.Logistic() if data.y.dtype.kind == "i" else kx.Squared()
    return loss(data.y_test[:VALIDATION_ROWS], scores(data.X_test[:VALIDATION_ROWS])).mean()


def validation_loss(logs: Array, data: Data, solver: kx.Solver | None = None) -> Array:
    return judged(fit(logs, data, solver), data)


def exact_gradient(logs: np.ndarray, data: Data) -> np.ndarray:
    """Central differences in float64."""
    wide = data._replace(X=data.X.astype(float), X_test=data.X_test.astype(float))
    with jax.enable_x64():
        loss = partial(validation_loss, data=wide, solver=kx.WorkingSet(tol=1e-11))
        return np.array([loss(logs + step) - loss(logs - step) for step in 1e-6 * np.eye(2)]) / 2e-6


def peer_loss(logs: Array, data: Data, tol: float) -> Array:
    """jaxopt's implicit derivative of OSQP on the SVM's dual, or of conjugate gradients."""
    import jaxopt

    lengthscale, reg = jnp.exp(logs)
    K, y = kx.gram(kx.RBF(lengthscale), data.X), jnp.asarray(data.y, data.X.dtype)
    if data.y.dtype.kind == "i":
        solver = jaxopt.BoxOSQP(
            matvec_A=lambda _, coef: (coef, jnp.sum(coef)), tol=tol, maxiter=20_000
        )
        bounds = (jnp.minimum(y, 0) / reg, 0.0), (jnp.maximum(y, 0) / reg, 0.0)
        found = solver.run(None, (K, -y), None, bounds).params
        coef, intercept = found.primal[0], found.dual_eq[1]
    else:
        coef, intercept = jaxopt.linear_solve.solve_cg(partial(jnp.dot, K), y, reg, tol=tol), 0
    return judged(lambda X: kx.gram(kx.RBF(lengthscale), X, data.X) @ coef + intercept, data)


def beside_the_fit(name: str, data: Data, logs: np.ndarray, repeats: int) -> list[str]:
    data = jax.device_put(data)
    alone = timed(partial(jax.jit(fit), logs, data), repeats)
    both = timed(partial(jax.jit(jax.value_and_grad(validation_loss)), logs, data), repeats)
    report = kx.gradient_diagnostics(alone.result, alone.result.coef)
    assert np.all(np.isfinite(both.result[1]))
    times = f"{alone.first:.1f}", f"{alone.later:.2f}", f"{both.first:.1f}", f"{both.later:.2f}"
    return [
        name,
        f"{len(data.y):,}",
        f"{report.free.sum():,}",
        *times,
        f"{both.later / alone.later:.2f}",
    ]


def beside_the_peer(name: str, data: Data, logs: np.ndarray, repeats: int) -> list[str]:
    exact, cells = exact_gradient(logs, data), [name]

    def measured(loss: Any) -> tuple[float, float, float]:
        gradient, first, seconds = timed(partial(jax.jit(jax.grad(loss)), logs, data), repeats)
        return float(np.linalg.norm(gradient - exact) / np.linalg.norm(exact)), first, seconds

    peers = [measured(partial(peer_loss, tol=tol)) for tol in (1e-3, 1e-5)]
    for error, first, seconds in (
        measured(validation_loss),
        min(peers, key=lambda p: np.nan_to_num(p[0], nan=np.inf)),
    ):
        cells += [f"{error:.1e}", f"{first:.1f}", f"{1000 * seconds:.0f}"]
    return cells


def small_problems(repeats: int) -> list[str]:
    """A step of meta-learning: the gradient in an embedding, through 16 ridge fits of 25 rows."""
    rng, shapes = np.random.default_rng(0), [(25, 64), (25, 5), (75, 64), (75, 5)]
    tasks = jax.device_put([rng.standard_normal((16, *shape), np.float32) for shape in shapes])
    embedding = jax.device_put(rng.standard_normal((64, 32), np.float32) / 30)

    def ours(X: Array, y: Array, Z: Array) -> Array:
        return kx.ridge(kx.RBF(), X, y, reg=0.1)(Z)

    def plain(X: Array, y: Array, Z: Array) -> Array:
        def gram(rows: Array) -> Array:
            return jnp.exp(rows @ X.T - (jnp.sum(rows**2, 1)[:, None] + jnp.sum(X**2, 1)) / 2)

        return gram(Z) @ jax.scipy.linalg.solve(gram(X) + 0.1 * jnp.eye(25), y, assume_a="pos")

    def loss(predict: Any, embedding: Array, X: Array, y: Array, Z: Array, wanted: Array) -> Array:
        return jnp.mean((jax.vmap(predict)(X @ embedding, y, Z @ embedding) - wanted) ** 2)

    steps = (jax.jit(jax.grad(partial(loss, predict))) for predict in (ours, plain))
    runs = [timed(partial(step, embedding, *tasks), 100 * repeats) for step in steps]
    difference = np.linalg.norm(runs[0].result - runs[1].result) / np.linalg.norm(runs[1].result)
    times = (text for run in runs for text in (f"{run.first:.1f}", f"{1000 * run.later:.2f}"))
    return ["16 ridge fits", *times, f"{difference:.0e}"]


def main(argv: list[str] | None = None) -> None:
    args = arguments(__doc__, [*svm.TASKS, *ridge.TASKS]).parse_args(argv)
    print(machine(), end="\n\n")
    tasks = list(problems(args.folder, args.tasks))
    times = "Fit first, s", "Fit later, s", "Gradient first, s", "Gradient later, s"
    table = Table("Task", "Rows", "Free rows", *times, "Ratio")
    for task in tasks:
        table.row(*beside_the_fit(*task, args.repeats))
    if not args.no_peer:
        print(f"\nOn {PEER_ROWS} rows, against central differences in float64:\n")
        table = Table(
            "Task",
            "Error",
            "First, s",
            "Later, ms",
            "jaxopt error",
            "Its first, s",
            "Its later, ms",
        )
        for name, data, logs in tasks:
            table.row(*beside_the_peer(name, data.head(PEER_ROWS), logs, args.repeats))
    if not args.tasks:
        print("\nSmall problems under vmap, beside plain JAX:\n")
        times = "First, s", "Later, ms", "Plain first, s", "Plain later, ms"
        Table("Task", *times, "Difference").row(*small_problems(args.repeats))


if __name__ == "__main__":
    main()
