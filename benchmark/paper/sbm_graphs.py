"""The PATTERN and CLUSTER graphs, from stochastic block models."""
from functools import cache

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import dense_to_sparse

TASKS = {'PATTERN': (3, 2), 'CLUSTER': (7, 6)}  # Feature values and classes.
NUM_PATTERNS = 100
Generator = np.random.Generator


@cache
def generate(task: str, count: int) -> list[Data]:
    rng = np.random.default_rng(0)
    if task == 'CLUSTER':
        return [_cluster(rng) for _ in range(count)]
    patterns = [(rng.random((size, size)) < 0.5, rng.integers(3, size=size))
                for size in _sizes(rng, NUM_PATTERNS)]
    return [_pattern(rng, *patterns[rng.integers(NUM_PATTERNS)])
            for _ in range(count)]


def _sizes(rng: Generator, count: int) -> np.ndarray:
    return rng.integers(5, 35, size=count)


def _communities(rng: Generator, count: int, inside: float,
                 between: float) -> tuple[np.ndarray, np.ndarray]:
    """Each node's community, and the probability of each edge."""
    community = np.repeat(np.arange(count), _sizes(rng, count))
    return community, np.where(community[:, None] == community, inside,
                               between)


def _pattern(rng: Generator, edges: np.ndarray, features: np.ndarray) -> Data:
    community, chance = _communities(rng, 5, 0.5, 0.35)
    size = len(community)
    chance = np.pad(chance, (0, len(features)), constant_values=0.5)
    chance[size:, size:] = edges
    x = np.concatenate([rng.integers(3, size=size), features])
    return _sample(rng, chance, x, np.arange(len(x)) >= size)


def _cluster(rng: Generator) -> Data:
    community, chance = _communities(rng, 6, 0.55, 0.25)
    x = np.zeros_like(community)
    x[np.searchsorted(community, np.arange(6))] = np.arange(1, 7)
    return _sample(rng, chance, x, community)


def _sample(rng: Generator, chance: np.ndarray, x: np.ndarray,
            y: np.ndarray) -> Data:
    upper = torch.from_numpy(rng.random(chance.shape) < chance).triu(1)
    return Data(x=torch.from_numpy(x), y=torch.from_numpy(y).long(),
                edge_index=dense_to_sparse(upper | upper.T)[0])
