"""Pictures of models and results. Each takes a matplotlib `Axes` as `ax`, and returns it."""

from kernax.plot._doubt import band, calibration
from kernax.plot._fits import decision_boundary, regression
from kernax.plot._metric import importances
from kernax.plot._progress import convergence, tuning_history
from kernax.plot._spaces import embedding, gram, spectrum

__all__ = [
    "band",
    "calibration",
    "convergence",
    "decision_boundary",
    "embedding",
    "gram",
    "importances",
    "regression",
    "spectrum",
    "tuning_history",
]
