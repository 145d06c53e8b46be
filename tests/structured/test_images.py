import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import chi2_kernel

import kernax as kx
from tests.reference import assert_close

rng = np.random.default_rng(0)
IMAGES = rng.integers(0, 256, (5, 8, 12)).astype(np.uint8)
COUNTS = rng.poisson(0.7, (6, 11))


def test_intersection_and_chi_squared():
    expected = np.minimum(COUNTS[:, None], COUNTS[None]).sum(2)
    np.testing.assert_array_equal(kx.gram(kx.images.Intersection(), COUNTS), expected)
    exact = chi2_kernel(COUNTS, gamma=0.2)
    assert_close(kx.gram(kx.images.ChiSquared(0.2), COUNTS), exact, rtol=1e-5)
    slope = jax.grad(lambda gamma: kx.gram(kx.images.ChiSquared(gamma), COUNTS).sum())(0.2)
    assert slope == pytest.approx(np.sum(exact * np.log(exact)) / 0.2, rel=1e-4)


def test_the_pyramid_weighs_the_matches_that_are_new_at_each_level():
    def matches(a, b, cells):
        def counts(image):
            boxes = [box for rows in np.vsplit(image, cells) for box in np.hsplit(rows, cells)]
            return [np.histogram(box, 3, (0, 255))[0] for box in boxes]

        return np.minimum(counts(a), counts(b)).sum()

    def exact(a, b):
        coarse, middle, fine = (matches(a, b, cells) for cells in (1, 2, 4))
        return fine + (middle - fine) / 2 + (coarse - middle) / 4

    X = kx.images.histograms(IMAGES, 3, limits=(0, 255), cells=4)
    expected = [[exact(a, b) for b in IMAGES] for a in IMAGES]
    np.testing.assert_array_equal(kx.gram(kx.images.SpatialPyramid(2), X), expected)


def test_weighted_histograms_of_words():
    weights = rng.random(IMAGES.shape)
    found = kx.images.histograms(IMAGES % 4, 4, weights=weights)[:, 0, 0]
    expected = [np.bincount(a.ravel() % 4, w.ravel()) for a, w in zip(IMAGES, weights, strict=True)]
    assert_close(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kx.images.histograms(IMAGES, 4), "whole numbers from 0 to 3"),
        (lambda: kx.images.histograms(IMAGES, 4, limits=(0, 1)), "within limits"),
        (lambda: kx.gram(kx.images.SpatialPyramid(2), COUNTS), "cells a side"),
        (lambda: kx.gram(2 * kx.images.ChiSquared(), [[1], [-1]]), "Row 1 of X .* negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
