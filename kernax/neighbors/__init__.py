"""Methods on a kernel's distance. Without `queries`, each row of X is judged by the others."""

from kernax._geometry.votes import Votes
from kernax.neighbors._outliers import local_outlier_factor, outlier_ratio
from kernax.neighbors._recommend import Ranking, recommend, similar_items
from kernax.neighbors._search import Neighbors, classify, regress, search
from kernax.neighbors._smoothers import leave_one_out_error, local_linear, nadaraya_watson

__all__ = [
    "Neighbors",
    "Ranking",
    "Votes",
    "classify",
    "leave_one_out_error",
    "local_linear",
    "local_outlier_factor",
    "nadaraya_watson",
    "outlier_ratio",
    "recommend",
    "regress",
    "search",
    "similar_items",
]
