"""Compiles kernax with the real GPU compiler for cards that are not there, and counts launches.

It fails if a program does not compile, or lacks a Mosaic GPU kernel that its card should get.
"""

import argparse
import functools
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import kernax as kx
from benchmarks.gpu_cards import CARDS, compiling_for
from benchmarks.gpu_launches import launches
from kernax._runtime import device, guard
from kernax._solvers.stochastic import sweep_blocks
from kernax._solvers.stochastic.primal import derivative_at
from kernax._solvers.stochastic.sdca import _respond

ROWS, FEATURES = 100_000, 22
LOSSES: list[Callable[[], Any]] = [
    *(kx.Squared, kx.Hinge, kx.SquaredHinge, kx.SmoothHinge, kx.Logistic, kx.Huber, kx.Quantile),
    functools.partial(kx.EpsilonInsensitive, 0.1),
]


class Work(NamedTuple):
    program: Callable[..., Any]
    """Of the rows, their labels and a hyperparameter."""
    kernels: tuple[str, ...]
    """Those that it must hold. "split" is the card's kernel for tensor cores, if it has one."""
    features: int = FEATURES
    most_scratch: float = float("inf")


def svm(X: Array, y: Array, t: Array) -> Array:
    return kx.svm(kx.RBF(t), X, y)(X[:100])


def ridge(X: Array, y: Array, t: Array) -> Array:
    return kx.ridge(kx.RBF(t), X, y, reg=0.1)(X[:100])


def sdca(X: Array, y: Array, t: Array) -> Array:
    return kx.logistic(kx.Linear(), X, y, reg=t, solver=kx.SDCA())(X[:100])


def product(X: Array, y: Array, t: Array, kernel: Callable[..., Any] = kx.RBF) -> Array:
    return kx.gram_operator(kernel(t), X) @ y


def gradient(work: Work) -> Work:
    def total(X: Array, y: Array, t: Array) -> Array:
        return jnp.sum(work.program(X, y, t) ** 2)

    return Work(jax.grad(total, 2), work.kernels)


def every_profile(X: Array, y: Array, t: Array) -> list[Array]:
    kernels = [
        kx.Matern(t, nu=1.5) + kx.Matern(t, nu=2.5) * kx.RationalQuadratic(t) + kx.Periodic(t),
        (kx.Sigmoid(scale=t) + 2 * kx.Polynomial(3, scale=t).normalize()).exp() ** 2,
        kx.networks.FullyConnected(2, weight_variance=t) * kx.Categorical(t).on([0, 1]),
        kx.networks.FullyConnected(1, "gelu") + kx.Projected(kx.ExponentialPower(t), X[:FEATURES]),
        kx.Mixture([kx.networks.FullyConnected(1, "erf"), kx.ExponentialPower(t, power=1.4)]),
        kx.features.RandomFourier(np.ones((2048, FEATURES)), t),
    ]
    return [kx.gram_operator(kernel, X, mode="fused") @ X[:, :9] for kernel in kernels]


def every_loss(X: Array, y: Array, t: Array) -> list[Any]:
    vector = y[:1024]
    walk = sweep_blocks.Walk(vector, vector, vector.astype(jnp.int32), vector, vector)
    return [
        sweep_blocks._walk(respond, 1, loss(), jnp.outer(vector, vector), walk)
        for loss in LOSSES
        for respond in (_respond, derivative_at)
    ]


def rough(t: Array) -> Any:
    return kx.Matern(t, nu=0.5) + kx.Laplacian(t * np.linspace(1, 2, FEATURES))


def in_lanes(X: Array, y: Array, t: Array) -> Array:
    return jax.vmap(lambda C: kx.svm(kx.RBF(t), X, y, C=C).coef)(t * jnp.arange(1.0, 4.0))


# A few copies of the rows. One streamed tile is 268 MB.
_NO_TILE = 100e6
MAIN = {
    "product": Work(product, ("split", "exact"), most_scratch=_NO_TILE),
    "svm": Work(svm, ("pair_steps", "split", "exact")),
    "ridge": Work(ridge, ("split", "exact")),
    "sdca": Work(sdca, ("sweep",)),
}
DEFAULT = {
    **MAIN,
    **{f"{name}-gradient": gradient(work) for name, work in MAIN.items()},
    "rough": Work(functools.partial(product, kernel=rough), ("exact",), most_scratch=_NO_TILE),
}
WORKS = {
    **DEFAULT,
    "wide": Work(product, ("split",), features=784),
    "profiles": Work(every_profile, ("split", "exact")),
    "losses": Work(every_loss, ("sweep",)),
    "svm-vmap": Work(in_lanes, ("pair_steps", "split", "exact")),
}


def expected_kernels(work: Work) -> set[str]:
    tuning = device.tuning()
    split = "wgmma" if tuning.wgmma else "mma" if tuning.mma else ""
    return {split if name == "split" else name for name in work.kernels} - {""}


def compiled_for(card: Any, program: Callable[..., Any], arguments: Any, options: Any) -> Any:
    there = NamedSharding(Mesh([card], "card"), PartitionSpec())  # type: ignore[arg-type]
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there), arguments
    )
    return jax.jit(program).lower(*shapes).compile(options)


def faults(card: Any, work: Work) -> Iterator[str]:
    """Prints the launches of one program, and yields what is wrong with it."""

    def only_compile(trial: guard.Trial) -> float:
        compiled_for(card, trial.program, trial.arguments, guard.COMPILER_OPTIONS)
        return 0.0

    shapes = (ROWS, work.features), (ROWS,), ()
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    with mock.patch.object(guard, "error_of", only_compile):
        compiled = compiled_for(card, work.program, arguments, dict(device.NO_TRITON))
    program, scratch = launches(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes
    print(
        *(f"  {line}" for line in program.lines()), f"  scratch: {scratch / 1e6:.0f} MB", sep="\n"
    )
    found = {name for _, region in program.walk() for name in region.mosaic}
    yield from (f"the {name} kernel is missing" for name in sorted(expected_kernels(work) - found))
    if scratch > work.most_scratch:
        yield "it stores kernel values"


def compile_all(name: str, works: list[str]) -> bool:
    is_sound = True
    with compiling_for(name) as (card,):
        for work in works:
            print(f"\n{name}, {work}", flush=True)
            try:
                wrong = list(faults(card, WORKS[work]))
            except Exception:
                wrong = [traceback.format_exc()]
            for fault in wrong:
                print(f"FAILED: {name}, {work}: {fault}", flush=True)
            is_sound &= not wrong
    return is_sound


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=["h100", "a100", "l4", "t4"])
    parser.add_argument("--works", nargs="+", choices=[*WORKS, "all"], default=list(DEFAULT))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    works = list(WORKS) if "all" in args.works else args.works
    if args.child:
        raise SystemExit(0 if compile_all(args.cards[0], works) else 1)
    # The CUDA plugin must load without a driver, and JAX must not look for a card.
    environment = os.environ | {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "benchmarks.gpu_compile", "--child", "--works", *works]
    print(f"JAX {jax.__version__}. Kernel launches in one turn of each loop, on {ROWS:,} rows.")
    sys.stdout.flush()
    failed = [
        card
        for card in args.cards
        if subprocess.run([*command, "--cards", card], env=environment).returncode
    ]
    if failed:
        raise SystemExit(f"\nFailed for {', '.join(failed)}.")
    print("\nEvery program compiled, with the kernels that its card should get.")


if __name__ == "__main__":
    main()
