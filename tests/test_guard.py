"""Which card gets which kernel, and what happens when one fails its check. The cards are mocks."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import kernax as kx
from benchmarks.gpu_cards import interpreting
from kernax._operators.fused import operator, trial
from kernax._runtime import device as _device
from kernax._runtime import guard
from kernax._runtime.guard import describe_routes
from kernax._runtime.status import held_warnings
from kernax._solvers.dual.pair_route import pair_trial, planted_block, run_pair_steps
from kernax._solvers.dual.pair_steps import solve_in_xla
from kernax._solvers.stochastic import sdca, sweep_blocks
from tests.reference import assert_close, compilations, rbf, table

pytestmark = pytest.mark.usefixtures("x32")


@pytest.fixture(autouse=True)
def _no_check_has_run(monkeypatch):
    monkeypatch.setattr(guard, "passed", set())
    monkeypatch.setattr(guard, "failures", {})
    monkeypatch.delenv(_device.SWITCH, raising=False)


@pytest.fixture
def find(monkeypatch):
    """Makes a card with this compute capability the default device."""

    def card(capability, version=(0, 11, 2)):
        found = SimpleNamespace(platform="gpu", compute_capability=capability, device_kind="Card")
        monkeypatch.setattr(_device, "default_device", lambda: found)
        monkeypatch.setattr(jax, "__version_info__", version)

    return card


@pytest.fixture
def ampere(tune, monkeypatch):
    """A mock kernel that the guard lets through does run."""
    tune(_device.AMPERE)
    monkeypatch.setattr(guard, "on_card", lambda fast, _, *arguments: fast(*arguments))


def doubling(program=lambda x: 2 * x):
    x = np.arange(4, dtype=np.float32)
    made = guard.Trial(program, (x,), lambda result: guard.difference(result, 2 * x), 1e-6)
    return Mock(return_value=made)


def refuse(*_, **__):
    raise NotImplementedError("no such instruction\nand a long trace")


@pytest.mark.parametrize(
    ("capability", "tuning"),
    [
        ("7.0", _device.GPU),
        ("7.5", _device.TURING),
        *((capability, _device.AMPERE) for capability in ["8.0", "8.6", "8.9", "10.0", "12.0"]),
        ("9.0", _device.HOPPER),
        ("gfx90a", _device.GPU),
    ],
)
def test_each_card_gets_its_kernels(capability, tuning, find):
    find(capability)
    assert _device.tuning() is tuning
    assert tuning.fused == tuning.mosaic == (tuning is not _device.GPU)


@pytest.mark.parametrize(("value", "is_off"), [("1", True), ("0", False), ("", False)])
def test_one_switch_turns_every_kernel_off(value, is_off, find, monkeypatch):
    find("9.0")
    monkeypatch.setenv("KERNAX_PORTABLE", value)
    assert _device.tuning() is (_device.GPU if is_off else _device.HOPPER)
    assert describe_routes().count("off, because KERNAX_PORTABLE is set") == 3 * is_off


def test_the_routes_in_words(find):
    find("8.9", version=(0, 10, 2))
    assert describe_routes().count("off, because Mosaic GPU needs JAX 0.11.2") == 3
    find("8.9")
    guard.passed.add((guard.PAIR_STEPS, pair_trial))
    guard.failures[guard.SWEEP] = "it broke"
    _, product, pair_steps, sweep = describe_routes().splitlines()
    assert product.endswith("by mma.sync. It is checked on first use.")
    assert pair_steps.endswith("It has passed its check.")
    assert sweep.endswith("off, because it broke.")


def test_no_check_runs_on_a_device_without_the_kernels(tune):
    tune(_device.GPU)
    make = doubling()
    assert not guard.allows("route", make)
    make.assert_not_called()


def test_a_check_is_one_program_once_in_a_process(ampere):
    make = doubling()
    with compilations() as seen, ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: guard.allows("route", make), range(8)))
    assert make.call_count == len(seen) == 1


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (doubling(lambda x: 2.001 * x), "was off by 5.0e-04"),
        (doubling(lambda x: jnp.nan * x), "was off by nan"),
        (doubling(refuse), r"raised NotImplementedError: no such instruction\. It takes"),
        (Mock(side_effect=ImportError("no absl")), "raised ImportError: no absl"),
    ],
)
def test_a_failure_warns_once_and_turns_off_its_route_alone(make, reason, ampere):
    with held_warnings() as held, pytest.warns(RuntimeWarning, match=reason) as caught:
        validity = [guard.allows("route", each) for each in (make, make, doubling())]
    assert (validity, len(caught), held) == ([False] * 3, 1, [])
    assert guard.allows("other", doubling())


def on_a_mesh(fn):
    mesh = jax.make_mesh((1,), ("rows",))

    def run(x):
        with jax.set_mesh(mesh):
            return jax.jit(jax.shard_map(fn, in_specs=jax.P(), out_specs=jax.P()))(x)

    return run


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        jax.vmap,
        lambda fn: jax.jit(jax.vmap(jax.grad(lambda x: fn(x) * x / 2))),
        lambda fn: lambda x: lax.map(jax.checkpoint(fn), x),
        lambda fn: jax.transfer_guard("disallow")(lambda x: jax.jit(fn)(jax.device_put(x))),
        on_a_mesh,
    ],
)
def test_a_first_use_inside_a_trace(transform, ampere):
    make = doubling()
    result = transform(lambda x: x + x if guard.allows("route", make) else x)(np.ones(3, "f"))
    assert_close(result, 2)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_planted_answer_is_that_of_the_portable_route(groups):
    arguments, answer = planted_block(120, groups)
    assert_close(jax.jit(solve_in_xla, static_argnums=3)(*arguments, groups), answer, atol=2e-4)


@pytest.mark.parametrize("kernel", [refuse, lambda *a, **k: 0.99 * solve_in_xla(*a, **k), None])
def test_pair_steps_fall_back(kernel, ampere, monkeypatch):
    module = kernel and SimpleNamespace(solve_in_mosaic=kernel)  # None cannot be imported
    monkeypatch.setitem(sys.modules, "kernax._solvers.dual.pair_steps_mosaic", module)
    arguments, answer = planted_block(20, groups=1)
    with pytest.warns(RuntimeWarning, match="turned off its Mosaic pair steps"):
        change = jax.jit(run_pair_steps, static_argnums=3)(*arguments, 1)
    assert_close(change, answer, atol=2e-4)


def test_a_sweep_falls_back(ampere, monkeypatch):
    def skips_the_influence(respond, loss, influence, walk):
        return sweep_blocks.walk_in_xla(respond, 1, loss, 0 * influence, walk)

    module = SimpleNamespace(walk_in_mosaic=skips_the_influence)
    monkeypatch.setitem(sys.modules, "kernax._solvers.stochastic.sweep_mosaic", module)
    ones, zeros = jnp.ones(2), jnp.zeros(2)
    walk = sweep_blocks.Walk(ones, ones, jnp.arange(2), zeros, zeros)
    with pytest.warns(RuntimeWarning, match="turned off its Mosaic sweep"):
        slopes, _ = sweep_blocks._walk(sdca._respond, 1, kx.Squared(), -jnp.eye(2, k=1), walk)
    assert_close(slopes, [-0.5, -0.25])


def test_a_product_falls_back(ampere, monkeypatch):
    def wrong(kernel, matrix, used):
        return jnp.ones((len(kernel[1][0].left), matrix.shape[1]))

    for module in (trial, operator):
        monkeypatch.setattr(module, "fused_product", wrong)
    X, v = table(50, 6), table(50, 1, seed=1)
    with pytest.warns(RuntimeWarning, match="turned off its fused product") as caught:
        product = jax.jit(lambda t: kx.gram_operator(kx.RBF(t), X, mode="fused") @ v)(2.0)
    assert len(caught) == 1
    assert_close(product, rbf(X, X, 2.0) @ v, atol=1e-5)


@pytest.mark.mosaic
@pytest.mark.parametrize("card", ["t4", "h100", "a100"])
@pytest.mark.quick(1)
def test_the_real_kernels_pass_their_checks_inside_a_trace(card):
    X, (arguments, _) = jnp.ones((9, 6)), planted_block(20, groups=1)
    walk = sweep_blocks.Walk(X[0], X[0], jnp.arange(6), X[0], X[0])

    def first_uses(t):
        return (
            kx.gram_operator(kx.RBF(t), X, mode="fused") @ X,
            run_pair_steps(*jax.tree.map(jnp.asarray, arguments), 1),
            sweep_blocks._walk(sdca._respond, 1, kx.Huber(t), X[:6], walk),
        )

    with interpreting(card), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        jax.jit(first_uses).trace(2.0)
        assert {key[0] for key in guard.passed} == {guard.PRODUCT, guard.PAIR_STEPS, guard.SWEEP}
