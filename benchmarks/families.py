"""Each family of kernels beside RBF: a streamed product, and its gradient in the kernel."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import kernax as kx
from benchmarks.harness import Table, arguments, machine, timed

FEATURES = 8, 28


def cauchy(width: Array, x: Array, z: Array) -> Array:
    return 1 / (1 + jnp.sum((x - z) ** 2) / width)


FAMILIES: dict[str, Callable[[int], kx.Kernel]] = {
    "RBF": lambda _: kx.RBF(),
    "RBF, a scale each": lambda features: kx.RBF(np.ones(features)),
    "Matern 3/2": lambda _: kx.Matern(),
    "RationalQuadratic": lambda _: kx.RationalQuadratic(),
    "ExponentialPower": lambda _: kx.ExponentialPower(power=1.5),
    "Laplacian": lambda _: kx.Laplacian(),
    "Periodic": lambda _: kx.Periodic(),
    "Polynomial": lambda _: kx.Polynomial(3),
    "RBF + Matern": lambda _: kx.RBF() + kx.Matern(),
    "RBF * Linear": lambda _: kx.RBF() * kx.Linear(),
    "a plain function": lambda _: kx.as_kernel(cauchy, 1.0),
}


def energy(kernel: kx.Kernel, X: Array, v: Array) -> Array:
    return jnp.sum(v * (kx.gram_operator(kernel, X, mode="streamed") @ v))


def seconds(kernel: kx.Kernel, X: Array, v: Array, repeats: int) -> np.ndarray:
    """Of a later call, for the product and for the gradient."""
    programs = jax.jit(energy), jax.jit(jax.grad(energy, allow_int=True))
    return np.array([timed(partial(fn, kernel, X, v), repeats).later for fn in programs])


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__, list(FAMILIES))
    parser.add_argument("--rows", type=int, default=8192)
    args, rng = parser.parse_args(argv), np.random.default_rng(0)
    print(machine(), end="\n\n")
    headings = "Features", "Product, ms", "Gradient, ms", "Product over RBF", "Gradient over RBF"
    table = Table("Kernel", *headings, first_width=18)
    for features in FEATURES:
        rows = rng.standard_normal((args.rows, features), np.float32) / np.float32(features**0.5)
        X, v = jax.device_put((rows, rng.standard_normal(args.rows, np.float32)))
        names = dict.fromkeys(["RBF", *(args.tasks or FAMILIES)])
        times = {name: seconds(FAMILIES[name](features), X, v, args.repeats) for name in names}
        for name, own in times.items():
            ratios = (f"{ratio:.1f}" for ratio in own / times["RBF"])
            table.row(name, str(features), *(f"{1000 * time:.0f}" for time in own), *ratios)


if __name__ == "__main__":
    main()
