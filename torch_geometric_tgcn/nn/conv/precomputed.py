"""Runs a layer from precomputed powers."""
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.typing import OptTensor

from ...compat import require
from ...matrices.naming import UNNAMED, matrix_name
from ...powers import Powers, Rows
from .formula import Formula, is_its_formula, linears, rounded

MAX_ROUNDING = 1e-3


def precomputed_output(layer: Any, powers: Powers, rows: Rows) -> Tensor:
    _check_layer(layer)
    _check_powers(layer, powers)
    n_id = powers.node_ids(rows)
    raw, lins = getattr(layer, layer._raw_name), linears(layer)
    device, dtype = raw.device, raw.dtype
    if lins:
        dtype = next(lins[0].parameters()).dtype
    elif dtype == torch.float32 and layer._dtype.itemsize == 2:
        dtype = layer._dtype
    stack = powers.select(n_id, layer.order).to(device)
    x = stack[0].to(dtype)

    formula = Formula.of(layer, x, lambda lin: lambda h: lin(h.to(x.dtype)))
    shift = layer.shift(x, n_id.to(device), powers.degree[n_id].to(device))
    out = formula.combine(_shifted(stack, shift.to(stack.dtype),
                                   formula.theta))
    return rounded(out, x, layer.bias)


def _shifted(stack: Tensor, shift: Tensor, theta: OptTensor) -> list[Tensor]:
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


def _check_layer(layer: Any) -> None:
    if any(p.requires_grad for p in layer.matrix.parameters()):
        raise ValueError(f"The matrix {layer.matrix} is learnable, so its "
                         f"powers cannot be precomputed. Freeze it")
    if layer.gcnconv_loops and layer.normalize and layer.add_self_loops:
        raise ValueError(
            "A converted 'GCNConv' keeps its own rule for self loops, which "
            "the powers do not follow. Set 'gcnconv_loops = False' on it. "
            "That changes nothing without self loops and 'improved'")
    if not is_its_formula(layer):
        raise ValueError(
            f"'{type(layer).__name__}' replaces a step of the formula, has a "
            f"hook, or has weights that are not a plain linear map without a "
            f"bias. Precomputed powers would then give another output, so "
            f"call the layer on the graph")


def _check_powers(layer: Any, powers: Powers) -> None:
    """Raises unless the powers give the layer's output on the graph."""
    if not isinstance(powers, Powers):
        raise TypeError(f"'powers' must come from 'Powers.compute' or "
                        f"'Powers.load' (got '{type(powers).__name__}')")
    if powers.K < layer.order:
        raise ValueError(f"The powers end at the order {powers.K}, which is "
                         f"too low for {layer}. Precompute K={layer.order}")
    if layer.normalize and powers.matrix != matrix_name(layer.matrix):
        raise ValueError(
            f"The powers are of the matrix {powers.matrix}, but the layer has"
            f" {matrix_name(layer.matrix)}. Precompute with that matrix, or "
            f"set 'normalize=False' to accept any")
    if layer.normalize and UNNAMED in powers.matrix:
        raise ValueError(
            f"The matrix {powers.matrix} has an option, such as a lambda, that"
            f" cannot be compared. Set 'normalize=False' to accept any powers")
    if powers.flow != layer.flow:
        raise ValueError(f"The powers have the flow '{powers.flow}', and the "
                         f"layer '{layer.flow}'. Precompute with that flow")
    if getattr(layer, 'num_nodes', None) not in (None, powers.num_nodes):
        raise ValueError(f"beta holds {layer.num_nodes} values ('num_nodes'), "
                         f"but the powers have {powers.num_nodes} nodes")
    width = _input_width(layer)
    if width > 0 and width != powers.num_features:
        raise ValueError(f"The powers have {powers.num_features} features, "
                         f"but the layer takes {width}")


def _input_width(layer: Any) -> int:
    """Not positive where any width serves."""
    lins, theta = linears(layer), layer.coefficients()
    if not lins:
        return theta.size(1) if theta is not None and theta.dim() == 2 else 0
    if any(map(is_lazy, lins[0].parameters())):
        return 0
    return lins[0].weight.size(1)
