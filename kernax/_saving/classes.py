"""The only classes that a file can make `load` build.

These names, and the names and meanings of the classes' fields, are the format. To change one, raise
`FORMAT` and migrate older descriptions in `load`.
"""

import dataclasses
from types import ModuleType

from kernax import (
    cluster,
    conformal,
    embed,
    features,
    gp,
    graphs,
    images,
    metric,
    networks,
    semisupervised,
    strings,
    tuning,
)
from kernax._data.ragged import Ragged
from kernax._data.sparse import SparseRows
from kernax._fitting.model import Model, Task
from kernax._gaussian.exact import Exact
from kernax._gaussian.features import OnFeatures
from kernax._gaussian.iterative import Iterative
from kernax._gaussian.precision import TwoParts
from kernax._gaussian.process import Process
from kernax._geometry.votes import Votes
from kernax._kernels import closure, dot_product, stationary, tabular
from kernax._kernels.coregionalized import Coregionalized
from kernax._kernels.functions import FunctionKernel
from kernax._kernels.spectral_mixture import SpectralMixture
from kernax._loop.iteration import History
from kernax._losses import piecewise
from kernax._losses.logistic import Logistic
from kernax._problem.solution import Solution
from kernax.gp._arguments import Frame
from kernax.gp._conditioned import Conditioned
from kernax.multiclass import Classifier
from kernax.tuning._descent import History as TuningHistory

FORMAT = 3


def _from(module: ModuleType, *names: str) -> dict[str, type]:
    return {name: getattr(module, name) for name in names}


CLASSES: dict[str, type] = {
    **_from(dot_product, "Linear", "Polynomial", "Sigmoid"),
    **_from(stationary, "RBF", "Matern", "Laplacian", "RationalQuadratic", "Periodic"),
    **_from(closure, "Sum", "Product", "Scaled", "Shifted", "Power", "Exp"),
    **_from(closure, "Warped", "Conformal", "Normalized"),
    **_from(stationary, "ExponentialPower"),
    **_from(tabular, "OnColumns", "Projected", "Categorical", "Mixture"),
    **_from(networks, "FullyConnected", "Convolutional", "Empirical"),
    **_from(metric, "Learned"),
    **_from(features, "Nystrom", "RandomFourier", "Mercer", "Monomials", "Taylor", "Powers"),
    **_from(strings, "Text", "Spectrum", "WeightedDegree", "Subsequence"),
    **_from(graphs, "Graph", "WeisfeilerLehman", "ShortestPath", "RandomWalk"),
    **_from(images, "Intersection", "ChiSquared", "SpatialPyramid"),
    **_from(piecewise, "Hinge", "SquaredHinge", "SmoothHinge"),
    **_from(piecewise, "Squared", "EpsilonInsensitive", "Huber", "Quantile"),
    **_from(tuning, "Path", "Tuned", "CrossValidation"),
    **_from(embed, "Embedding", "PCA", "CCA"),
    **_from(cluster, "KMeans", "Density"),
    **_from(conformal, "Intervals", "ClassSets", "Jackknife"),
    **_from(gp, "Posterior", "Laplace", "Evidence"),
    **{cls.__name__: cls for cls in (Process, Frame, Conditioned, TwoParts)},
    **{f"{cls.__name__}Route": cls for cls in (Exact, Iterative, OnFeatures)},
    "Coregionalized": Coregionalized,
    "SpectralMixture": SpectralMixture,
    "FunctionKernel": FunctionKernel,
    "Logistic": Logistic,
    "SparseRows": SparseRows,
    "Ragged": Ragged,
    "Model": Model,
    "Task": Task,
    "Solution": Solution,
    "History": History,
    "Classifier": Classifier,
    "TuningHistory": TuningHistory,
    "SpectralClusters": cluster.Spectral,
    "Votes": Votes,
    "Labelling": semisupervised.Labelling,
}

UNSAVED: dict[type, tuple[str, ...]] = {
    Model: ("_stamp", "_mesh"),
    Solution: ("_invalid",),
    Process: ("mesh", "version"),
}
"""Fields that describe the process or the call that made an object. They load as blanks."""

ADDED_FIELDS = {"Model": "_low", "Nystrom": "_low", "Mercer": "_low", "Path": "_shift"}
"""The field that a file of an older format may lack. It loads as None."""


def stored_fields(cls: type) -> list[str]:
    names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    return [name for name in names if name not in UNSAVED.get(cls, ())]
