"""Spares a stack of layers the rows of a sample that no seed node reads.

P is computed on the whole sample and then cut, so that no degree changes. The
cuts follow from P's own entries, so they hold for edges in any order.
"""
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.typing import Adj, OptTensor

from ...compat import has_values, runs_bare
from ...matrices import AdjacencyMatrix, is_built_in, sparse_part
from ...matrices.degree import graph_degrees
from ...matrices.formats import edges_for
from ...matrices.prepare import graph_entries, graph_operator
from ...signals import along_nodes, working_dtype
from ..conv import TaylorLayer
from .inference import is_node_wise

ELEMENTWISE = {'celu', 'elu', 'gelu', 'hardswish', 'hardtanh', 'identity',
               'leakyrelu', 'mish', 'prelu', 'relu', 'relu6', 'selu',
               'sigmoid', 'silu', 'softplus', 'swish', 'tanh'}
MIN_DEVICE_NODES = 2**14
_AS_GIVEN = AdjacencyMatrix()


class Block(NamedTuple):
    """The first nodes, which a layer reads, and the entries that it needs."""
    num_nodes: int
    edges: Tensor
    value: Tensor


class Trimmed:
    """Runs a model's layers after the first on their blocks of a sample.

    ``rows`` says how many rows of each layer's output are still needed.
    """
    def __init__(self, model: BasicGNN, num_seeds: int, x: Tensor, graph: Adj,
                 edge_weight: OptTensor, n_id: OptTensor,
                 degree: OptTensor) -> None:
        self.convs, num_nodes = model.convs, x.size(-2)
        last, given = self.convs[-1], edges_for(x, -2, graph, edge_weight)
        edges, value, self.diagonal = graph_entries(
            last.matrix, *given, num_nodes, working_dtype(x), last.flow)

        block = Block(num_seeds, edges[:, :0], value[:0])
        self.blocks: dict[int, Block] = {}
        self.rows = [num_seeds]
        for i in range(len(self.convs) - 1, 0, -1):
            for _ in range(self.convs[i].order):
                block = _one_hop_wider(block.num_nodes, edges, value)
            self.blocks[i] = block
            self.rows.insert(0, block.num_nodes)

        self.by_node: dict[str, Tensor] = {}
        if model.takes_n_id:
            self.by_node['n_id'] = (torch.arange(num_nodes, device=x.device)
                                    if n_id is None else n_id)
        elif model.takes_degree and degree is not None:
            self.by_node['degree'] = degree
        elif model.takes_degree and last.normalize:
            self.by_node['degree'] = graph_degrees(x, -2, graph, edge_weight,
                                                   last.flow)

    def convolve(self, i: int, x: Tensor) -> Tensor:
        conv, (size, edges, value) = self.convs[i], self.blocks[i]
        diagonal = along_nodes(self.diagonal[:size], x, -2)
        shift = conv.shift(x, **{name: values[:size]
                                 for name, values in self.by_node.items()})
        P = graph_operator(_AS_GIVEN, x, edges, value)
        return conv.convolve(P.shifted(diagonal + shift), x)


def count_seeds(nodes_per_hop: list[int], num_nodes: int) -> int:
    if len(nodes_per_hop) == 0 or not 0 <= nodes_per_hop[0] <= num_nodes:
        raise ValueError(
            f"'num_sampled_nodes_per_hop' must start with the number of seeds"
            f" among the {num_nodes} nodes of 'x' (got {nodes_per_hop})")
    return nodes_per_hop[0]


def first_rows(x: Tensor, node_dim: int, count: int) -> Tensor:
    """All of them, for a negative count."""
    return x if count < 0 else x.narrow(node_dim, 0, count)


def can_trim(model: BasicGNN, x: Tensor) -> bool:
    """Whether the seeds' outputs can be had from the first rows alone."""
    # The cuts depend on the values of the edges. On an accelerator, reading
    # those back would cost a small sample more than it saves.
    if not has_values(x) or not (x.is_cpu or x.size(-2) > MIN_DEVICE_NODES):
        return False
    first, *later = model.convs
    return (all(type(conv) is type(first) and _has_fixed_reach(conv)
                for conv in later)
            and len({(repr(conv.matrix), conv.flow) for conv in later}) == 1
            and all(map(_reads_one_row, model.norms))
            and (model.act is None or _is_elementwise(model.act)))


def _has_fixed_reach(conv: torch.nn.Module) -> bool:
    return (isinstance(conv, TaylorLayer) and runs_bare(conv)
            and conv._is_its_formula() and is_built_in(conv.matrix)
            and not sparse_part(conv.matrix)[1] and not conv.gcnconv_loops
            and conv.node_dim == -2)


def _is_elementwise(act: Any) -> bool:
    name = getattr(act, '__name__', type(act).__name__)
    return (name.lower().replace('_', '') in ELEMENTWISE
            and str(getattr(act, '__module__', '')).startswith('torch'))


def _reads_one_row(norm: torch.nn.Module) -> bool:
    return is_node_wise(norm) and not any(
        part.training and hasattr(part, 'running_mean')
        for part in norm.modules())


def _one_hop_wider(num_rows: int, edges: Tensor, value: Tensor) -> Block:
    """The block whose product with P is right in its first ``num_rows``."""
    kept = (edges[1] < num_rows).nonzero().flatten()
    edges = torch.stack([end.index_select(0, kept) for end in edges])
    reach = int(edges[0].max()) + 1 if len(kept) else 0
    return Block(max(num_rows, reach), edges, value.index_select(0, kept))
