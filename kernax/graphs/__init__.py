"""Kernels on undirected graphs, with or without labels on the nodes."""

from kernax.graphs._counting import ShortestPath, WeisfeilerLehman
from kernax.graphs._encoders import from_adjacency, from_edges, from_networkx
from kernax.graphs._graph import Graph
from kernax.graphs._random_walk import RandomWalk
from kernax.graphs._tu import read_tu

__all__ = [
    "Graph",
    "RandomWalk",
    "ShortestPath",
    "WeisfeilerLehman",
    "from_adjacency",
    "from_edges",
    "from_networkx",
    "read_tu",
]
