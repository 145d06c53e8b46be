"""Chooses how the pair steps on a block run. The routes give the same change, up to rounding."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from kernax._runtime import guard
from kernax._solvers.dual.pair_steps import Block, solve_in_xla


def run_pair_steps(distances: Array, block: Block, target: Array, groups: int) -> Array:
    arguments = distances, block, target
    in_xla = functools.partial(solve_in_xla, groups=groups)
    if distances.dtype != jnp.float32 or not guard.allows(guard.PAIR_STEPS, pair_trial):
        return in_xla(*arguments)
    from kernax._solvers.dual.pair_steps_mosaic import solve_in_mosaic

    in_mosaic = functools.partial(solve_in_mosaic, groups=groups)
    return guard.on_card(in_mosaic, in_xla, *arguments)


def pair_trial() -> guard.Trial:
    """The tiny block on which the Mosaic pair steps are checked before their first use."""
    from kernax._solvers.dual.pair_steps_mosaic import solve_in_mosaic

    arguments, answer = planted_block(120, groups=1)
    program = functools.partial(solve_in_mosaic, groups=1)
    return guard.Trial(program, arguments, lambda change: guard.difference(change, answer), 1e-3)


def planted_block(size: int, groups: int, seed: int = 0) -> tuple[tuple, np.ndarray]:
    """Arguments of the pair steps, and in float64 the change that every route must find.

    The change is chosen first, and the slopes follow from its optimality conditions. So the
    portable loop, whose compilation would double the cost of the check, need not run beside it.
    """
    rng, position = np.random.default_rng(seed), np.arange(size, dtype=np.int32)
    features, group = rng.standard_normal((size, 4)) / 4, position % groups
    K = features @ features.T + np.eye(size)
    answer = rng.uniform(-1, 1, size)
    answer -= (np.bincount(group, answer) / np.bincount(group))[group]
    # Half the variables end on a bound, where their slope still pushes outwards.
    push = np.sign(answer) * rng.integers(2, size=size)
    fall, rise = np.where(push < 0, answer, -2), np.where(push > 0, answer, 2)
    distances = np.maximum(np.diag(K)[:, None] + np.diag(K) - 2 * K, 1e-7)
    distances, *vectors = (a.astype(np.float32) for a in (distances, K @ answer + push, fall, rise))
    block = Block(*vectors, position, group)  # type: ignore[call-arg, arg-type]
    return (distances, block, np.float32(1e-4)), answer
