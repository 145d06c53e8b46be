"""Convex analysis, at seeded random points."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import kernax as kx
from tests.losses.catalogue import LOSSES, OwnAbsolute, OwnCosh, OwnLogistic
from tests.reference import assert_close, central_difference

pytestmark = pytest.mark.usefixtures("x64")
each_loss = pytest.mark.parametrize("name", LOSSES)


def sample(name, count=100):
    rng, loss = np.random.default_rng(0), LOSSES[name].make()
    y = rng.choice([-1.0, 1.0], count) if loss.takes_labels else rng.standard_normal(count)
    return loss, y, 2 * rng.standard_normal(count), rng.uniform(-1.5, 1.5, count)


def least(fn, low, high):
    """The minimiser of each of many convex functions, by ternary search."""
    for _ in range(100):
        a, b = (2 * low + high) / 3, (low + 2 * high) / 3
        leftward = fn(a) < fn(b)
        low, high = np.where(leftward, low, a), np.where(leftward, b, high)
    return (low + high) / 2


@each_loss
@pytest.mark.quick(5)
def test_the_conjugate(name):
    (loss, y, f, u), value = sample(name), LOSSES[name].value
    conjugate = jax.jit(lambda u: loss.conjugate(y, u))
    assert_close(loss(y, f), value(y, f), atol=1e-12)

    at_u, (lower, upper) = np.asarray(conjugate(u)), np.array(jax.jit(loss.domain)(y))
    best = least(lambda f: value(y, f) - u * f, -500 + 0 * u, 500 + 0 * u)
    inside = (lower <= u) & (u <= upper)
    assert_close(at_u[inside], (u * best - value(y, best))[inside], atol=1e-9)
    assert np.all(np.isposinf(at_u[~inside]) & (np.abs(best[~inside]) > 499))

    # The Fenchel-Young inequality, with equality at the derivative.
    assert np.all(value(y, f) + at_u >= u * f - 1e-12)
    slope = loss.derivative(y, f)
    assert_close(slope, central_difference(lambda f: value(y, f), f, 1e-6), atol=1e-6)
    assert_close(value(y, f) + conjugate(slope), slope * f, atol=1e-9)

    best = least(lambda u: conjugate(u) - u * f, np.maximum(lower, -1e3), np.minimum(upper, 1e3))
    assert_close(best * f - conjugate(best), value(y, f), atol=1e-8, err_msg="biconjugate")


@each_loss
@pytest.mark.quick(5)
def test_the_proximal_map_and_the_dual_step(name):
    (loss, y, v, _), value = sample(name), LOSSES[name].value
    step, prox = np.logspace(-4, 4, 100), jax.jit(lambda y, v, step: loss.prox(y, v, step))
    expected = least(lambda f: step * value(y, f) + (f - v) ** 2 / 2, v - 30, v + 30)
    assert_close(prox(y, v, step), expected, atol=1e-5)
    assert_close(prox(y, v, 0 * step), v)

    # By Moreau's identity, the step from u is the slope that the proximal map implies.
    u = loss.derivative(y, v[::-1] / 4)
    new = jax.jit(jax.vmap(loss._dual_step))(y, u, v - step * u, step)
    assert_close(step * new, v - prox(y, v, step), atol=1e-7)

    def along(t):
        return loss.prox(y + (not loss.takes_labels) * t, v + 2 * t, step * (1 + t))

    expected = central_difference(jax.jit(along), 0.0, 1e-6)
    assert_close(jax.jit(jax.jacrev(along))(0.0), expected, atol=1e-4)


def test_the_smooth_hinge_is_the_hinge_with_an_l2_term_in_its_dual():
    _, y, f, u = sample("hinge")
    for width in (0.1, 1.0, 3.0):
        smooth, hinge = kx.SmoothHinge(width), kx.Hinge()
        assert_close(smooth.conjugate(y, u), hinge.conjugate(y, u) + width * u**2 / 2)
        p = least(lambda p: width * p**2 / 2 - p * (1 - y * f), 0 * f, 1 + 0 * f)  # noqa: B023
        assert_close(smooth(y, f), p * (1 - y * f) - width * p**2 / 2, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.quick(1)
def test_the_logistic_step_at_extremes(dtype):
    grid = np.meshgrid([0, 1e-9, 0.3, 1], [-200, -9, 0, 9, 200], [0, 1e-6, 1, 1e4, 1e12])
    p, f, stiffness = (part.ravel().astype(dtype) for part in grid)
    new = -jax.vmap(kx.Logistic()._dual_step)(np.ones_like(p), -p, f, stiffness)
    low, high = np.zeros(len(p)), np.ones(len(p))
    for _ in range(200):
        middle = (low + high) / 2
        above = middle > scipy.special.expit(-f - stiffness * (middle - p))
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert_close(new, low, atol=4 * np.finfo(dtype).eps)


def test_the_domain_of_a_loss_that_gives_only_its_value():
    y = jnp.float32([1, -1])
    assert_close(OwnLogistic().domain(y), [[-1, 0], [0, 1]], atol=1e-6)
    assert_close(OwnAbsolute().domain(y), [[-1, -1], [1, 1]])
    assert_close(OwnCosh().domain(y), [[-np.inf] * 2, [np.inf] * 2])


def test_lists_integers_and_broadcasting():
    assert kx.Hinge()([1, -1], 3).tolist() == [0, 4]
    assert kx.Squared()(np.uint8([200]), np.uint8([100])).tolist() == [5000]
    assert kx.Huber().prox(0, [[0.5], [5]], [1, 3]).tolist() == [[0.25, 0.125], [4, 2]]
    assert kx.Logistic().conjugate(1, [0, -1, 0.1]).tolist() == [0, 0, np.inf]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kx.Quantile(1.0), "level must be finite and between 0 and 1"),
        (lambda: kx.Huber(0), "delta must be finite and positive"),
        (lambda: kx.SmoothHinge(-1), "width must be finite and positive"),
    ],
)
def test_wrong_parameters(make, message):
    with pytest.raises(ValueError, match=message):
        make()
