"""Signals and graphs in the shape and the precision that the toolbox needs.

A signal is [N] for one channel, [N, F] for many, or [*, N, F]. Work in float64
moves to the CPU where a device lacks it, as MPS does.
"""
import copy

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..matrices import RepresentingMatrix
from ..matrices.entries import read_graph
from ..matrices.formats import to_edges
from ..signals import check_signal, working_dtype


def as_channels(x: Tensor) -> Tensor:
    """Returns x with a channel dimension, dense, real and in 32 bits or more.

    A complex channel becomes two, as a real matrix acts on each part alone.
    """
    if isinstance(x, Tensor):
        x = x.to_dense().unsqueeze(-1) if x.dim() == 1 else x.to_dense()
        if x.is_complex() and x.dim() > 0:
            x = torch.stack([x.real, x.imag], dim=-1).flatten(-2)
    check_signal(x, node_dim=-2)
    return x.to(working_dtype(x))


def join_parts(out: Tensor, x: Tensor) -> Tensor:
    """Makes the channels complex again, if those of x are."""
    if x.is_complex():
        return torch.complex(out[..., 0::2], out[..., 1::2])
    return out


def shaped_like(out: Tensor, x: Tensor) -> Tensor:
    """Undoes :func:`as_channels`, and returns to the device of x."""
    out = join_parts(out, x)
    return (out.squeeze(-1) if x.dim() == 1 else out).to(x.dtype).to(x.device)


def widest_dtype(device: torch.device) -> torch.dtype:
    try:
        return torch.empty(1, dtype=torch.float64, device=device).dtype
    except (TypeError, RuntimeError):
        return torch.float32


def with_float64(tensor: Tensor) -> Tensor:
    """Moves a tensor to the CPU, if its own device has no float64."""
    has_float64 = widest_dtype(tensor.device) == torch.float64
    return tensor if has_float64 else tensor.cpu()


def read_in_float64(graph: Adj, edge_weight: OptTensor,
                    num_nodes: int) -> tuple[Tensor, Tensor]:
    edges, weight = to_edges(graph, edge_weight, num_nodes)
    return read_graph(with_float64(edges),
                      None if weight is None else with_float64(weight),
                      num_nodes, torch.float64)


def matrix_with_float64(matrix: RepresentingMatrix) -> RepresentingMatrix:
    """The matrix, or a copy on the CPU whose gradients reach the original."""
    attributes = [value for module in matrix.modules()
                  for value in vars(module).values()
                  if isinstance(value, Tensor)]
    moved = {id(tensor): tensor.cpu()
             for tensor in (*matrix.parameters(), *matrix.buffers(),
                            *attributes)
             if widest_dtype(tensor.device) != torch.float64}
    return copy.deepcopy(matrix, moved) if moved else matrix
