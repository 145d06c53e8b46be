import pytest

from tests import reference
from tests.hardening import differential, exact
from tests.reference import assert_close


@pytest.mark.parametrize("recipe", ["svm", "svr", "ridge"])
def test_the_reference_agrees_with_a_dual_solver(recipe):
    X = reference.table()
    y, K = reference.labels(X), reference.rbf(X, X, 2.0)
    coef, intercept = {
        "svm": lambda: reference.svm(K, y, 10),
        "svr": lambda: reference.svr(K, y, 10, exact.EPSILON),
        "ridge": lambda: reference.ridge(K, y, 0.1, fit_intercept=True),
    }[recipe]()
    scores = exact.scores(recipe, exact.features_of(K), y, 0.1, fit_intercept=True)
    assert_close(scores, K @ coef + intercept, atol=1e-6)


def total(counts, outcome, kinds=(True, False)):
    return sum(n for (_, kind, own), n in counts.items() if own == outcome and kind in kinds)


@pytest.mark.quick(1)
@pytest.mark.parametrize(
    ("kernel", "rows", "features", "number", "seed"),
    [
        ("quadratic", 250, 12, 20, 1),
        ("linear", 5000, 3, 4, 5),
        ("linear", 2000, 12, 10, 0),
        ("quadratic", 1001, 3, 98, 3),
    ],
)
def test_scores_far_from_the_margin_are_right(kernel, rows, features, number, seed):
    family = differential.Family("svm", kernel, rows, features, 1)
    assert differential.judge(differential.draw(family, number, seed)) == "right"


def test_rounding_that_float64_leaves_is_flagged():
    family = differential.Family("svm", "quadratic", 40, 3, 1)
    assert differential.judge(differential.draw(family, 37)) in ("right", "flagged")


def test_a_far_intercept_is_rounded_only_once():
    family = differential.Family("svr", "quadratic", 250, 12, 1)
    assert differential.judge(differential.draw(family, 30)) == "right"


def or_all(sample, families):
    return pytest.mark.parametrize(
        "families",
        [sample, pytest.param(list(families), marks=pytest.mark.full)],
        ids=["sample", "all"],
    )


SAMPLE = [
    differential.Family(recipe, kernel, 40, 3, 22)
    for recipe, kernel in zip(differential.RECIPES, differential.KERNELS, strict=True)
]


@or_all(SAMPLE, differential.families())
def test_none_is_silently_wrong_and_ordinary_ones_are_not_flagged(families):
    differential.show(counts := differential.run(families))
    assert total(counts, "silently wrong") == 0
    assert total(counts, "flagged, where a peer is right") <= 0.01 * counts.total()
    assert total(counts, "right", [True]) >= 0.99 * counts.total() / 2


@or_all([family._replace(count=4) for family in SAMPLE[::2]], differential.with_gradients())
def test_no_gradient_is_silently_wrong(families):
    differential.show(counts := differential.run(families, differential.judge_gradient))
    assert total(counts, "silently wrong") == 0
    assert total(counts, "right", [True]) >= 0.9 * counts.total() / 2
