"""Clustering, for any kernel. Clusters are numbered in the order of their first rows."""

from kernax.cluster._dbscan import Density, dbscan
from kernax.cluster._hierarchical import linkage
from kernax.cluster._kmeans import KMeans, kmeans
from kernax.cluster._spectral import Spectral, spectral

__all__ = ["Density", "KMeans", "Spectral", "dbscan", "kmeans", "linkage", "spectral"]
