"""Checks precomputed powers against a layer, and shifts them."""
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...compat import require
from ...matrices import RepresentingMatrix
from ...matrices.resolver import UNNAMED, matrix_name
from ...powers import Powers

MAX_ROUNDING = 1e-3


def check_powers(powers: Powers, order: int, matrix: RepresentingMatrix | None,
                 flow: str, num_nodes: int | None, width: int | None) -> None:
    """Raises unless the powers suit such a layer. None accepts any value."""
    if not isinstance(powers, Powers):
        raise TypeError(f"'powers' must come from 'Powers.compute' or "
                        f"'Powers.load' (got '{type(powers).__name__}')")
    if powers.K < order:
        raise ValueError(f"The powers end at the order {powers.K}, which is "
                         f"too low for this layer. Precompute K={order}")
    if matrix is not None and powers.matrix != matrix_name(matrix):
        raise ValueError(
            f"The powers are of the matrix {powers.matrix}, but the layer has"
            f" {matrix_name(matrix)}. Precompute with that matrix, or set "
            f"'normalize=False' to accept any")
    if matrix is not None and UNNAMED in powers.matrix:
        raise ValueError(
            f"The matrix {powers.matrix} has an option, such as a lambda, that"
            f" cannot be compared. Set 'normalize=False' to accept any powers")
    if powers.flow != flow:
        raise ValueError(f"The powers have the flow '{powers.flow}', and the "
                         f"layer '{flow}'. Precompute with that flow")
    if num_nodes not in (None, powers.num_nodes):
        raise ValueError(f"beta holds {num_nodes} values ('num_nodes'), but "
                         f"the powers have {powers.num_nodes} nodes")
    if width not in (None, powers.num_features):
        raise ValueError(f"The powers have {powers.num_features} features, "
                         f"but the layer takes {width}")


def shifted_powers(stack: Tensor, shift: Tensor,
                   theta: OptTensor) -> list[Tensor]:
    """Turns each ``stack[k] = P^k X`` into ``(P + shift)^k X``."""
    if len(stack) <= 2:
        return [stack[0], *(torch.addcmul(power, shift, stack[0])
                            for power in stack[1:])]
    if shift.dim() > 1:
        raise ValueError(
            f"A per-node beta does not commute with the matrix, so "
            f"precomputed powers serve it at first order only (got "
            f"K={len(stack) - 1}). Use a scalar alpha, or sample neighbours")

    # Pascal's rule gives the binomial theorem's coefficients. Unlike powers
    # of the shift, it has a gradient at 0.
    rows = [torch.eye(len(stack), dtype=stack.dtype, device=stack.device)[0]]
    while len(rows) < len(stack):
        rows.append(shift * rows[-1] + rows[-1].roll(1))
    binomials = torch.stack(rows)
    with torch.autocast(stack.device.type, enabled=False):
        shifted = torch.tensordot(binomials, stack, dims=1)
        if stack.numel() > 0:
            _check_rounding(binomials, stack, shifted, theta)
    return list(shifted)


@torch.no_grad()
def _check_rounding(binomials: Tensor, stack: Tensor, shifted: Tensor,
                    theta: OptTensor) -> None:
    """The powers are rounded, and the binomials magnify that."""
    sizes, results = (part.abs().amax(dim=1) for part in (stack, shifted))
    gains = sizes.new_ones(len(stack)) if theta is None else theta.abs()
    gains = gains.to(sizes.dtype).t()
    error = torch.finfo(stack.dtype).eps * gains @ binomials.abs() @ sizes
    size = gains @ results.maximum(sizes[0])
    require(
        (error.isfinite() & (error <= MAX_ROUNDING * size)).all()
        | binomials[1].isnan().any(),
        "At this shift and order, the precomputed powers cancel to less than "
        "three digits. Precompute them from float64 features, lower 'K', or "
        "call the layer on the graph")
