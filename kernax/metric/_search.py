"""Chooses a metric, a kernel and a penalty for ridge, by the error on rows that are set aside.

Most trials run on few rows. The best goes on to more, where fewer and smaller changes are tried.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernax._fitting.fit import ridge
from kernax._fitting.model import Model
from kernax._kernels.stationary import RBF, ExponentialPower, Matern, Radial
from kernax._runtime.status import SolveError, held_warnings
from kernax.metric._gradients import Form, outer_product, project, root_of, spread

_ROWS = 2000, 6000
_MOST_HELD_OUT, _MOST_RANK = 4000, 128
# From rough to smooth: the powers of `ExponentialPower`, then Matern 5/2 and the RBF.
_SHAPES = 0.7, 1.0, 1.4, "Matern", "RBF"
_ROUGH, _SMOOTH = 1, 4
# Float32 solves with this penalty. A wider kernel does the work of a smaller one.
_LEAST_REG = 1.1e-3
_LEAST_GAIN = 2e-3


class Setting(NamedTuple):
    root: np.ndarray
    """Under it the median distance between rows is 1."""
    form: Form | None
    """None for a metric that was not learned."""
    shape: int
    lengthscale: float
    reg: float

    @property
    def kernel(self) -> Radial:
        if (shape := _SHAPES[self.shape]) == "RBF":
            return RBF(self.lengthscale)
        if shape == "Matern":
            return Matern(self.lengthscale, nu=2.5)
        return ExponentialPower(self.lengthscale, power=shape)  # type: ignore[arg-type]


class Trial(NamedTuple):
    error: float
    setting: Setting
    model: Any
    scores: Any


class Found(NamedTuple):
    best: Trial
    moments: np.ndarray
    held: np.ndarray
    """The rows that judged the trials."""
    losses: np.ndarray
    """The squared loss, half the error, of the first trial and of the best."""


class _Judge:
    """Fits on some rows, and scores on others."""

    def __init__(self, X: np.ndarray, y: np.ndarray, kept: np.ndarray, held: np.ndarray) -> None:
        self.X, self.y, self.others, self.truth = X[kept], y[kept], X[held], y[held]

    def __call__(self, setting: Setting) -> Trial:
        try:
            with held_warnings():
                model = solved(setting.kernel, project(self.X, setting.root), self.y, setting.reg)
        except SolveError:
            return Trial(np.inf, setting, None, None)
        scores = np.asarray(model(project(self.others, setting.root)))
        return Trial(float(np.mean((scores - self.truth) ** 2)), setting, model, scores)

    def unit(self, root: np.ndarray) -> np.ndarray:
        return root / spread(self.X, root)

    def moments(self, trial: Trial) -> np.ndarray:
        if trial.model is None:
            return np.zeros(2 * self.X.shape[1:])
        return outer_product(trial.model, self.X, trial.setting.root)

    def rounds(self, trial: Trial, form: Form, most: int) -> Iterator[Trial]:
        """Updates of the metric, for as long as they help."""
        for _ in range(most):
            if not (moments := self.moments(trial)).any():
                return
            root = root_of(moments, form, _MOST_RANK, is_thin=True)
            yield (new := self(trial.setting._replace(root=self.unit(root), form=form)))
            if new.error > trial.error * (1 - 5 * _LEAST_GAIN):
                return
            trial = new

    def refined(self, trial: Trial, fields: tuple[str, ...]) -> Trial:
        """Moves each setting in turn, in the direction that helps."""
        for field in fields:
            for direction in (-1, 1):
                start = trial
                while (setting := _moved(trial.setting, field, direction)) is not None:
                    if not (new := self(setting)).error < trial.error * (1 - _LEAST_GAIN):
                        break
                    trial = new
                if trial is not start:
                    break
        return trial


def _moved(setting: Setting, field: str, direction: int) -> Setting | None:
    if field == "shape":
        if not 0 <= (shape := setting.shape + direction) < len(_SHAPES):
            return None
        # A smoother kernel needs a shorter reach to fit as closely.
        return setting._replace(shape=shape, lengthscale=setting.lengthscale * 1.6**-direction)
    if field == "lengthscale":
        factor = 2.5 if setting.shape <= _ROUGH else 1.5
        lengthscale = setting.lengthscale * factor**direction
        return setting._replace(lengthscale=lengthscale) if 0.01 < lengthscale < 30 else None
    reg = float(np.clip(setting.reg * 4.0**direction, _LEAST_REG, 100))
    return None if reg == setting.reg else setting._replace(reg=reg)


def solved(kernel: Any, X: np.ndarray, y: np.ndarray, reg: float) -> Model:
    return ridge(kernel, X, y, reg=reg, fit_intercept=True, tol=1e-3)


def _best(*trials: Trial) -> Trial:
    return min(trials, key=lambda trial: trial.error)


def search(X: np.ndarray, y: np.ndarray, is_plain: np.ndarray, order: np.ndarray) -> Found:
    """The columns that `is_plain` marks also get a tuned RBF, with no metric, as a rival."""
    held, rest = np.split(order, [min(max(len(X) // 4, 1), _MOST_HELD_OUT)])
    judge = _Judge(X, y, rest[: _ROWS[0]], held)
    plain = Setting(judge.unit(1.0 * is_plain), None, _SMOOTH, 0.8, 0.05)
    plain_trial = judge.refined(judge(plain), ("lengthscale", "reg", "lengthscale"))
    first = judge(Setting(judge.unit(np.ones(X.shape[1])), None, _ROUGH, 3.0, 0.01))
    learned = first
    for start, form in ((first, "diagonal"), (first, "full"), (plain_trial, "full")):
        learned = _best(learned, *judge.rounds(start, form, 5))  # type: ignore[arg-type]
    trials = [judge.refined(learned, ("reg", "lengthscale", "shape", "reg")), plain_trial]

    if len(rest) > 1.25 * _ROWS[0]:
        judge, lead = _Judge(X, y, rest[: _ROWS[1]], held), _best(*trials).error
        trials = [judge(trial.setting) for trial in trials if trial.error < 1.15 * lead]
    best = _best(*trials)
    best = _best(best, *judge.rounds(best, best.setting.form or "full", 3))
    if len(rest) > 1.25 * _ROWS[0]:
        best = judge.refined(best, ("reg", "lengthscale"))
    return Found(best, judge.moments(best), held, np.array([first.error, best.error]) / 2)
