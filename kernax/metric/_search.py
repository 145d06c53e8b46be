"""Chooses a metric, a kernel and a penalty for ridge, by the error on rows that are set aside.

Most trials run on few rows. The best goes on to more, where fewer and smaller changes are tried.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernax._fitting.fit import ridge
from kernax._fitting.model import Model
from kernax._kernels.base import Kernel
from kernax._kernels.stationary import RBF, ExponentialPower, Laplacian, Matern
from kernax._kernels.tabular import Mixture, Projected
from kernax._runtime.status import SolveError, held_warnings
from kernax.metric._gradients import Form, outer_product, project, root_of, spread

_ROWS = 2000, 6000
_MOST_HELD_OUT, _MOST_RANK = 4000, 128
# From rough to smooth. The numbers are powers of `ExponentialPower`.
_SHAPES = 0.7, 1.0, 1.4, "Matern", "RBF"
# Float32 solves with this penalty. A wider kernel does the work of a smaller one.
_LEAST_REG = 1.1e-3
# In units of the squared error: a gain that is worth a move, and a lag that more rows may make up.
_LEAST_GAIN, _MOST_LAG = 2e-3, 0.25
# In standard errors.
_SURE = 3


class Setting(NamedTuple):
    root: np.ndarray
    """Under it the median distance between rows is 1."""
    form: Form | None
    """None for a metric that was not learned."""
    shape: Any
    """One of `_SHAPES`, or "Laplacian"."""
    lengthscale: float
    reg: float

    @property
    def inner(self) -> Kernel:
        """For the projected rows."""
        if self.shape == "Matern":
            return Matern(self.lengthscale, nu=2.5)
        if self.shape in ("RBF", "Laplacian"):
            return (RBF if self.shape == "RBF" else Laplacian)(self.lengthscale)
        return ExponentialPower(self.lengthscale, power=self.shape)

    @property
    def kernel(self) -> Projected:
        return Projected(self.inner, self.root)


class Blend(NamedTuple):
    """A sum of kernels, each in proportion to its share over its own penalty."""

    parts: tuple[Setting, ...]
    shares: tuple[float, ...]

    @property
    def _weights(self) -> np.ndarray:
        return np.divide(self.shares, [part.reg for part in self.parts])

    @property
    def reg(self) -> float:
        return float(1 / self._weights.sum())

    @property
    def kernel(self) -> Mixture:
        return Mixture([part.kernel for part in self.parts], self._weights * self.reg)


class Trial(NamedTuple):
    error: float
    setting: Any
    model: Any
    scores: Any


class Found(NamedTuple):
    best: Trial
    metric: Projected
    """The best kernel that is no sum, whose fit has these `moments`."""
    moments: np.ndarray
    held: np.ndarray
    """The rows that judged the trials."""
    losses: np.ndarray
    """The squared loss, half the error, of the first trial and of the best."""


class _Judge:
    """Fits on some rows, and scores on others."""

    def __init__(self, X: np.ndarray, y: np.ndarray, kept: np.ndarray, held: np.ndarray) -> None:
        self.X, self.y, self.others, self.truth = X[kept], y[kept], X[held], y[held]
        self._seen: dict[Any, Trial] = {}

    def __call__(self, setting: Setting) -> Trial:
        key = setting.root.tobytes(), setting.shape, f"{setting.lengthscale:.3g} {setting.reg:.3g}"
        if key not in self._seen:  # rows that are projected here share their compiled programs
            rows = project(self.X, setting.root), project(self.others, setting.root)
            self._seen[key] = self._trial(setting, setting.inner, *rows)
        return self._seen[key]

    def blend(self, blend: Blend) -> Trial:
        return self._trial(blend, blend.kernel, self.X, self.others)

    def _trial(self, setting: Any, kernel: Kernel, X: np.ndarray, others: np.ndarray) -> Trial:
        try:
            with held_warnings():
                model = solved(kernel, X, self.y, setting.reg)
        except SolveError:
            return Trial(np.inf, setting, None, None)
        scores = np.asarray(model(others))
        return Trial(float(np.mean((scores - self.truth) ** 2)), setting, model, scores)

    def unit(self, root: np.ndarray) -> np.ndarray:
        return root / spread(self.X, root)

    def along_axes(self, guide: Trial) -> Trial:
        """Like a tree, the Laplacian kernel suits a function that steps along single features."""
        weights = np.diagonal(self.moments(guide)) ** 0.375
        root = weights = weights if weights.any() else np.ones_like(weights)
        if len(weights) > _MOST_RANK:
            root = np.diag(weights)[:, np.argsort(-weights)[:_MOST_RANK]]
        first = self(Setting(root / spread(self.X, root, 1), "diagonal", "Laplacian", 0.4, 0.1))
        return self.refined(first, ("reg", "lengthscale"))

    def hedged(self, best: Trial, plain: Trial) -> Trial:
        """The best of many trials may have been lucky. If its lead is unsure, `plain` joins it."""
        if best.setting is plain.setting or plain.model is None:
            return best
        gains = (plain.scores - self.truth) ** 2 - (best.scores - self.truth) ** 2
        gains = gains.reshape(len(gains), -1).sum(1)
        if gains.mean() > _SURE * gains.std() / len(gains) ** 0.5:
            return best
        own = best.setting if isinstance(best.setting, Blend) else Blend((best.setting,), (1,))
        return self.blend(Blend((*own.parts, plain.setting), (*np.divide(own.shares, 2), 0.5)))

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
        if not 0 <= (place := _SHAPES.index(setting.shape) + direction) < len(_SHAPES):
            return None
        # A smoother kernel needs a shorter reach to fit as closely.
        lengthscale = setting.lengthscale * 1.6**-direction
        return setting._replace(shape=_SHAPES[place], lengthscale=lengthscale)
    if field == "lengthscale":
        factor = 2.5 if setting.shape in (0.7, 1.0, "Laplacian") else 1.5
        lengthscale = setting.lengthscale * factor**direction
        return setting._replace(lengthscale=lengthscale) if 0.01 < lengthscale < 30 else None
    reg = float(np.clip(setting.reg * 4.0**direction, _LEAST_REG, 100))
    return None if reg == setting.reg else setting._replace(reg=reg)


def solved(kernel: Any, X: np.ndarray, y: np.ndarray, reg: float) -> Model:
    return ridge(kernel, X, y, reg=reg, fit_intercept=True, tol=1e-3)


def _best(*trials: Trial) -> Trial:
    return min(trials, key=lambda trial: trial.error)


def _rivals(lead: Trial, *trials: Trial) -> list[Trial]:
    return [trial for trial in trials if trial.error <= (1 + _MOST_LAG) * lead.error]


def search(X: np.ndarray, y: np.ndarray, is_plain: np.ndarray, order: np.ndarray) -> Found:
    """The columns that `is_plain` marks also get a tuned RBF, with no metric, as a rival."""
    held, rest = np.split(order, [min(max(len(X) // 4, 1), _MOST_HELD_OUT)])
    judge = _Judge(X, y, rest[: _ROWS[0]], held)
    plain = judge(Setting(judge.unit(1.0 * is_plain), None, "RBF", 0.8, 0.05))
    plain = judge.refined(plain, ("lengthscale", "reg", "lengthscale"))
    lead = first = judge(Setting(judge.unit(np.ones(X.shape[1])), None, 1.0, 3.0, 0.01))
    for start, form in ((first, "diagonal"), (first, "full"), (plain, "full")):
        lead = _best(lead, *judge.rounds(start, form, 5))  # type: ignore[arg-type]
    lead = _best(judge.refined(lead, ("reg", "lengthscale", "shape", "reg")), plain)
    steps = _rivals(lead, judge.along_axes(lead))

    if has_more := len(rest) > 1.25 * _ROWS[0]:
        judge = _Judge(X, y, rest[: _ROWS[1]], held)
        lead = _best(*(judge(trial.setting) for trial in _rivals(lead, lead, plain)))
    lead = _best(lead, *judge.rounds(lead, lead.setting.form or "full", 3))
    lead = judge.refined(lead, ("reg", "lengthscale")) if has_more else lead

    best = lead
    for own in (trial.setting for trial in steps):
        blends = (Blend((lead.setting, own), (1 - share, share)) for share in (0.4, 0.8))
        best = _best(lead, judge(own), *map(judge.blend, blends))
    if not has_more or _rivals(lead, plain):
        best = judge.hedged(best, judge(plain.setting))
    losses = np.array([first.error, best.error]) / 2
    return Found(best, lead.setting.kernel, judge.moments(lead), held, losses)
