"""Coordinates from eigenvectors, for any kernel."""

from kernax.embed._cca import CCA, cca
from kernax.embed._pca import PCA, Embedding, mds, mds_from_distances, pca
from kernax.embed._spectral import spectral

__all__ = ["CCA", "PCA", "Embedding", "cca", "mds", "mds_from_distances", "pca", "spectral"]
