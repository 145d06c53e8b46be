"""Chooses a metric, a kernel and a penalty for ridge, by the error on rows that are set aside.

Most trials run on few rows. The best goes on to more, where fewer and smaller changes are tried.
A small table is judged in several folds.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernax._fitting.fit import ridge
from kernax._fitting.model import Model
from kernax._kernels.tabular import Projected
from kernax._runtime.status import SolveError, held_warnings
from kernax._runtime.tracing import ceil_divide
from kernax.metric._gradients import Form, outer_product, project, root_of, spread
from kernax.metric._settings import Blend, Setting

_ROWS = 2000, 6000
_LEAST_HELD_OUT, _MOST_HELD_OUT, _MOST_RANK = 1000, 4000, 128
# In units of the squared error: a gain that is worth a move, and a lag that more rows may make up.
_LEAST_GAIN, _MOST_LAG = 2e-3, 0.25
# In standard errors.
_SURE = 3


class Trial(NamedTuple):
    error: float
    setting: Any
    models: list[Model]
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


def solved(kernel: Any, X: np.ndarray, y: np.ndarray, reg: float) -> Model:
    return ridge(kernel, X, y, reg=reg, fit_intercept=True, tol=1e-3)


class _Judge:
    """In each fold it fits on some rows, and scores on others."""

    def __init__(self, X: np.ndarray, y: np.ndarray, order: np.ndarray, most_rows: int) -> None:
        size = min(max(len(X) // 4, 1), _MOST_HELD_OUT)
        count = min(ceil_divide(_LEAST_HELD_OUT, size), len(X) // size)
        orders = np.stack([np.roll(order, -k * size) for k in range(count)])
        self.held, kept = orders[:, :size], orders[:, size:][:, :most_rows]
        self.X, self.y, self.others, self.truth = X[kept], y[kept], X[self.held], y[self.held]
        self._seen: dict[Any, Trial] = {}

    def __call__(self, setting: Setting) -> Trial:
        key = setting.roots.tobytes(), setting.shape, f"{setting.lengthscale:.3g} {setting.reg:.3g}"
        if key not in self._seen:  # rows that are projected here share their compiled programs
            rows = (map(project, own, setting.roots) for own in (self.X, self.others))
            self._seen[key] = self._trial(setting, [setting.inner] * len(self.X), *rows)
        return self._seen[key]

    def blend(self, blend: Blend) -> Trial:
        return self._trial(blend, map(blend.kernel, range(len(self.X))), self.X, self.others)

    def _trial(self, setting: Any, kernels: Any, X: Iterable[Any], others: Iterable[Any]) -> Trial:
        try:
            with held_warnings():
                models = [solved(*own, setting.reg) for own in zip(kernels, X, self.y, strict=True)]
        except SolveError:
            return Trial(np.inf, setting, [], None)
        scores = np.stack([model(rows) for model, rows in zip(models, others, strict=True)])
        return Trial(float(np.mean((scores - self.truth) ** 2)), setting, models, scores)

    def unit(self, roots: Iterable[np.ndarray], norm: int = 2) -> np.ndarray:
        return np.stack(
            [root / spread(X, root, norm) for X, root in zip(self.X, roots, strict=True)]
        )

    def moments(self, trial: Trial) -> np.ndarray:
        """For each fold. Where the fit failed or is flat, all features count alike."""
        alike = np.eye(self.X.shape[2])
        found = map(outer_product, trial.models, self.X, trial.setting.roots)
        return np.array([own if own.any() else alike for own in found] or [alike] * len(self.X))

    def rounds(self, trial: Trial, form: Form, most: int) -> Iterator[Trial]:
        """Updates of the metric, for as long as they help."""
        for _ in range(most):
            roots = (root_of(own, form, _MOST_RANK, is_thin=True) for own in self.moments(trial))
            yield (new := self(trial.setting._replace(roots=self.unit(roots), form=form)))
            if not new.error < trial.error * (1 - 5 * _LEAST_GAIN):
                return
            trial = new

    def refined(self, trial: Trial, *fields: str) -> Trial:
        """Moves each setting in turn, in the direction that helps."""
        for field in fields:
            for direction in (-1, 1):
                start = trial
                while (setting := trial.setting.moved(field, direction)) is not None:
                    if not (new := self(setting)).error < trial.error * (1 - _LEAST_GAIN):
                        break
                    trial = new
                if trial is not start:
                    break
        return trial

    def along_axes(self, guide: Trial) -> Trial:
        """Like a tree, the Laplacian kernel suits a function that steps along single features."""
        roots = [np.diagonal(own) ** 0.375 for own in self.moments(guide)]
        if self.X.shape[2] > _MOST_RANK:
            roots = [np.diag(own)[:, np.argsort(-own)[:_MOST_RANK]] for own in roots]
        first = self(Setting(self.unit(roots, 1), "diagonal", "Laplacian", 0.4, 0.1))
        return self.refined(first, "reg", "lengthscale")

    def hedged(self, best: Trial, plain: Trial) -> Trial:
        """The best of many trials may have been lucky. If its lead is unsure, `plain` joins it."""
        if best.setting is plain.setting or not plain.models:
            return best
        gains = (plain.scores - self.truth) ** 2 - (best.scores - self.truth) ** 2
        gains = gains.reshape(self.held.size, -1).sum(1)
        if gains.mean() > _SURE * gains.std() / len(gains) ** 0.5:
            return best
        own = best.setting if isinstance(best.setting, Blend) else Blend((best.setting,), (1,))
        return self.blend(Blend((*own.parts, plain.setting), (*np.divide(own.shares, 2), 0.5)))


def _best(*trials: Trial) -> Trial:
    return min(trials, key=lambda trial: trial.error)


def _rivals(lead: Trial, *trials: Trial) -> list[Trial]:
    return [trial for trial in trials if trial.error <= (1 + _MOST_LAG) * lead.error]


def search(X: np.ndarray, y: np.ndarray, is_plain: np.ndarray, order: np.ndarray) -> Found:
    """The columns that `is_plain` marks also get a tuned RBF, with no metric, as a rival."""
    judge = _Judge(X, y, order, _ROWS[0])
    folds = len(judge.held)
    plain = judge(Setting(judge.unit([1.0 * is_plain] * folds), None, "RBF", 0.8, 0.05))
    plain = judge.refined(plain, "lengthscale", "reg", "lengthscale")
    lead = first = judge(Setting(judge.unit([np.ones(X.shape[1])] * folds), None, 1.0, 3.0, 0.01))
    for start, form in ((first, "diagonal"), (first, "full"), (plain, "full")):
        lead = _best(lead, *judge.rounds(start, form, 5))  # type: ignore[arg-type]
    lead = _best(judge.refined(lead, "reg", "lengthscale", "shape", "reg"), plain)
    steps = _rivals(lead, judge.along_axes(lead))

    if has_more := len(X) - judge.held.shape[1] > 1.25 * _ROWS[0]:
        judge = _Judge(X, y, order, _ROWS[1])
        lead = _best(*(judge(trial.setting) for trial in _rivals(lead, lead, plain)))
    lead = _best(lead, *judge.rounds(lead, lead.setting.form or "full", 3))
    lead = judge.refined(lead, "reg", "lengthscale") if has_more else lead

    best = lead
    for own in (trial.setting for trial in steps):
        blends = (Blend((lead.setting, own), (1 - share, share)) for share in (0.4, 0.8))
        best = _best(lead, judge(own), *map(judge.blend, blends))
    if not has_more or _rivals(lead, plain):
        best = judge.hedged(best, judge(plain.setting))
    losses = np.array([first.error, best.error]) / 2
    return Found(
        best, lead.setting.kernel(), judge.moments(lead).mean(0), judge.held.ravel(), losses
    )
