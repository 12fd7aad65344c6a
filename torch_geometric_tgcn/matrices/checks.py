"""Checks of counts, and of a graph's values."""
import math
from numbers import Integral

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..compat import in_script, nothing
from .degree import node_sums

# Copying this many values should take no longer than launching a reduction.
MAX_COPIED = 2**15
MAX_IMPLIED_ISOLATED_NODES = 10**6
# Between this and its inverse, weights keep sums and quotients within float32.
MAX_MODERATE_WEIGHT = 1e12


def check_count(name: str, value: int) -> int:
    if (isinstance(value, bool) or not isinstance(value, Integral)
            or value < 0):
        raise ValueError(f"'{name}' must be a non-negative integer (got "
                         f"{value!r})")
    return int(value)


@in_script(nothing)
def check_indices(index: Tensor, num_nodes: int,
                  name: str = 'edge_index') -> None:
    _check_range(*value_ranges(index)[0], num_nodes, name)


def _check_range(lowest: float, highest: float, num_nodes: int,
                 name: str) -> None:
    if lowest < 0:
        raise IndexError(f"'{name}' holds the negative index {lowest}. "
                         f"Number the nodes from 0 to {num_nodes - 1}")
    if highest >= num_nodes:
        raise IndexError(
            f"'{name}' holds the index {highest}, which is too large for "
            f"{num_nodes} nodes. Number the nodes from 0, with one row for "
            f"each")


def implied_num_nodes(edge_index: Tensor) -> int:
    """Counts the nodes by the highest index, unless that one is a stray."""
    count = int(edge_index.max()) + 1 if edge_index.numel() else 0
    if count > edge_index.numel() + MAX_IMPLIED_ISOLATED_NODES:
        raise ValueError(
            f"'edge_index' holds the index {count - 1} among only "
            f"{edge_index.size(1)} edges, which implies more than "
            f"{MAX_IMPLIED_ISOLATED_NODES:,} nodes with no edge. Number the "
            f"nodes from 0, or set 'num_nodes' if there are that many")
    return max(count, 0)


def is_finite(*values: Tensor) -> bool:
    # One pass and no mask, where `isfinite().all()` takes four.
    return all(lowest > -math.inf and highest < math.inf
               for lowest, highest in value_ranges(*values))


def check_graph(edge_index: Tensor, edge_weight: OptTensor,
                num_nodes: int) -> bool:
    """Checks all values with one read-back.

    Returns whether the weights are moderate: positive, and of a size at which
    no built-in matrix can overflow.
    """
    if edge_weight is None:
        check_indices(edge_index, num_nodes)
        return True
    indices, (lowest, highest) = value_ranges(edge_index, edge_weight)
    _check_range(*indices, num_nodes, 'edge_index')
    if not (lowest > -math.inf and highest < math.inf):
        raise ValueError(
            f"'edge_weight' holds a value that is not finite in "
            f"{edge_weight.dtype}. Remove or replace its NaN and inf entries")
    if max(-lowest, highest) > MAX_MODERATE_WEIGHT and not is_finite(*(
            node_sums(end, edge_weight.detach(), num_nodes)
            for end in edge_index.long())):
        raise ValueError("A node's degree overflows. Scale the edge weights "
                         "down")
    return lowest >= 1 / MAX_MODERATE_WEIGHT and highest <= MAX_MODERATE_WEIGHT


def value_ranges(*tensors: Tensor) -> list[tuple[float, float]]:
    """The lowest and highest value of each, through a single read-back."""
    values = [t.detach() if t.requires_grad else t for t in tensors]
    if not values[0].is_cpu:  # Each read-back stalls the device's queue.
        values = _to_host([t if t.numel() <= MAX_COPIED else
                           torch.stack(t.aminmax()) for t in values])
    return list(map(_range, values))


def _to_host(tensors: list[Tensor]) -> list[Tensor]:
    if len(tensors) == 1:
        return [tensors[0].cpu()]
    # As bytes, since no dtype holds both large indices and weights.
    parts = torch.cat([_as_bytes(tensor) for tensor in tensors]).cpu().split(
        [tensor.nbytes for tensor in tensors])
    return [part.clone().view(tensor.dtype)
            for part, tensor in zip(parts, tensors, strict=True)]


def _range(values: Tensor) -> tuple[float, float]:
    if values.numel() == 0:
        return math.inf, -math.inf
    lowest, highest = values.aminmax()
    return lowest.item(), highest.item()


def _as_bytes(tensor: Tensor) -> Tensor:
    flat = tensor.resolve_neg().flatten()
    if flat.stride(0) != 1:  # `contiguous` keeps the stride of one value.
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)
