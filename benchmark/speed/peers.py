"""PyG's layers in their fastest forms, and the floor under all of them."""
import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric import typing
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from common import timing

from .contest import Contender

Kernel = Callable[[Tensor], Tensor]


def like(ours: torch.nn.Module, peer: torch.nn.Module) -> torch.nn.Module:
    """Gives the peer our weights and our device."""
    missing = peer.load_state_dict(ours.state_dict(), strict=False)[0]
    assert not missing, missing
    return peer.to(next(ours.parameters()).device)


def sparse_formats(edge_index: Tensor, edge_weight: Tensor | None,
                   num_nodes: int) -> dict[str, Any]:
    formats = {'CSR': to_torch_csr_tensor(edge_index.flip(0), edge_weight,
                                          num_nodes)}
    if typing.WITH_TORCH_SPARSE:
        formats['torch-sparse'] = typing.SparseTensor.from_edge_index(
            edge_index.flip(0), edge_weight, (num_nodes, num_nodes))
        formats['torch-sparse'].fill_cache_()
    return formats


def gcn_peers(ours: torch.nn.Module, edge_index: Tensor, num_nodes: int,
              compiled: bool) -> dict[str, Contender]:
    sizes = (ours.in_channels, ours.out_channels)
    peers = {'GCNConv': Contender.of(like(ours, GCNConv(*sizes)), edge_index)}
    # Normalising once is what `cached=True` does, but this follows our rule
    # for existing self loops in every format.
    plain = like(ours, GCNConv(*sizes, normalize=False))
    normalized = gcn_norm(edge_index, None, num_nodes)
    for name, adj_t in sparse_formats(*normalized, num_nodes).items():
        peers[name] = Contender.of(copy.deepcopy(plain), adj_t)
    if compiled:
        peers['compiled'] = compiled_contender(plain, *normalized)
    return peers


def compiled_contender(module: torch.nn.Module, *graph: Tensor) -> Contender:
    """Compiles for the exact width, and for any number of nodes and edges."""
    program = torch.compile(module, fullgraph=True)
    graph = tuple(tensor.clone() for tensor in graph)
    for tensor in graph:
        torch._dynamo.maybe_mark_dynamic(tensor, tensor.dim() - 1)

    def forward(x: Tensor) -> Tensor:
        torch._dynamo.maybe_mark_dynamic(x, 0)
        return program(x, *graph)

    return Contender(forward, list(module.parameters()))


def floor(edge_index: Tensor, x: Tensor, grad: Tensor | None) -> timing.Step:
    """The layer's dense and sparse products, each by its fastest kernel."""
    x = x.detach()
    weight = x.new_ones(x.size(1), x.size(1))
    kernels = [lambda x: x @ weight.t()]
    if weight.is_cpu and torch.backends.mkldnn.is_available():
        kernels.append(lambda x: torch.ops.mkldnn._linear_pointwise(
            x, weight, None, 'none', [], ''))
    dense = _fastest(kernels, x)
    sparse = _fastest(_sparse_kernels(edge_index, len(x)), x)

    def step() -> object:
        out = sparse(dense(x))
        if grad is None:
            return out
        inner = sparse(grad)
        return out, dense(inner), inner.t() @ x

    return step


@cache
def _sparse_kernels(edge_index: Tensor, num_nodes: int) -> list[Kernel]:
    matrix = to_torch_csr_tensor(edge_index, size=num_nodes)
    kernels = []
    for dtype in (torch.int32, torch.int64):
        stored = (matrix.crow_indices().to(dtype),
                  matrix.col_indices().to(dtype), matrix.values())
        kernels.append(torch.sparse_csr_tensor(*stored, matrix.shape).matmul)
        kernels.append(lambda x, s=stored: embedding_bag(
            s[1], x, s[0], mode='sum', per_sample_weights=s[2],
            include_last_offset=True))
    return kernels


def _fastest(kernels: list[Kernel], x: Tensor) -> Kernel:
    times = timing.take_turns(
        {str(i): lambda k=k: k(x) for i, k in enumerate(kernels)}, 3, 0)
    return kernels[int(min(times, key=lambda name: times[name]['ms']))]
