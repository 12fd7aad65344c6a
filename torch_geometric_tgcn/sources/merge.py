"""Merges several kinds of node and edge into one graph."""
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from ..backends.csr import csr_tensor
from .base import Group

# Numbers are dense. Categories and words are sparse.
Block: TypeAlias = np.ndarray | sparse.csr_array


class Nodes(NamedTuple):
    size: int
    blocks: dict[str, Block]


class Relation(NamedTuple):
    """``ends`` count from 0 in each of the two ``kinds``."""
    kinds: tuple[str, str]
    ends: np.ndarray
    weight: np.ndarray | None
    blocks: dict[str, Block]


def merge(kinds: dict[str, Nodes],
          relations: list[Relation]) -> tuple[Data, dict[str, Group]]:
    """Each kind keeps columns of its own, and has gaps in the others'."""
    sizes = [nodes.size for nodes in kinds.values()]
    starts = dict(zip(kinds, accumulate([0, *sizes]), strict=False))
    counts = [one.ends.shape[1] for one in relations]
    x, groups = _stack('x', sizes, [one.blocks for one in kinds.values()])
    attr, more = _stack('edge_attr', counts, [one.blocks for one in relations])

    edge_index = np.concatenate([one.ends for one in relations], axis=1,
                                dtype=np.int64)
    for one, end in zip(relations, accumulate(counts), strict=True):
        edge_index[:, end - one.ends.shape[1]:end] += [
            [starts[kind]] for kind in one.kinds]
    data = Data(x=x, edge_index=torch.from_numpy(edge_index),
                edge_attr=None if attr is None else attr.to_dense(),
                num_nodes=sum(sizes))
    if any(one.weight is not None for one in relations):
        data.edge_weight = torch.from_numpy(np.concatenate([
            np.ones(count) if one.weight is None else one.weight
            for one, count in zip(relations, counts, strict=True)]))
    return data, groups | more


def _stack(key: str, sizes: list[int], parts: list[dict[str, Block]]
           ) -> tuple[Tensor | None, dict[str, Group]]:
    """With several parts, the last columns tell which a row belongs to."""
    blocks, groups, start, width = [], {}, 0, 0
    for size, part in zip(sizes, parts, strict=True):
        rest = (start, sum(sizes) - start - size)
        for name, block in part.items():
            groups[name] = Group(key, slice(start, start + size),
                                 slice(width, width + block.shape[1]),
                                 isinstance(block, np.ndarray))
            blocks.append(_padded(block, rest) if any(rest) else block)
            width += block.shape[1]
        start += size
    if len(sizes) > 1:
        blocks.append(np.eye(len(sizes)).repeat(sizes, axis=0))
    if not blocks:
        return None, groups
    if all(isinstance(block, np.ndarray) for block in blocks):
        return torch.from_numpy(np.hstack(blocks)), groups
    matrix = sparse.hstack(list(map(sparse.csr_array, blocks)), 'csr', float)
    return csr_tensor(torch.from_numpy(matrix.indptr),
                      torch.from_numpy(matrix.indices),
                      torch.from_numpy(matrix.data), matrix.shape), groups


def _padded(block: Block, rows: tuple[int, int]) -> Block:
    if isinstance(block, np.ndarray):
        return np.pad(block, (rows, (0, 0)), constant_values=np.nan)
    return sparse.csr_array(
        (block.data, block.indices, np.pad(block.indptr, rows, 'edge')),
        shape=(sum(rows) + block.shape[0], block.shape[1]))
