"""What a layer needs to run from precomputed powers."""
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from ..matrices.naming import UNNAMED, matrix_name
from ..powers import Powers

if TYPE_CHECKING:
    from .base import TaylorLayer


def shift_powers(stack: Tensor, shift: Tensor) -> list[Tensor]:
    """Turns each ``stack[k] = P^k X`` into ``(P + shift)^k X``."""
    if len(stack) <= 2:
        return [stack[0], *(torch.addcmul(power, shift, stack[0])
                            for power in stack[1:])]

    # Pascal's rule gives the binomial theorem's coefficients. Unlike powers
    # of the shift, it has a gradient at 0.
    rows = [torch.eye(len(stack), dtype=stack.dtype, device=stack.device)[0]]
    while len(rows) < len(stack):
        rows.append(shift * rows[-1] + rows[-1].roll(1))
    with torch.autocast(stack.device.type, enabled=False):
        return list(torch.tensordot(torch.stack(rows), stack, dims=1))


def is_its_formula(layer: Any) -> bool:
    """Whether the layer's weights commute with P, and nothing is replaced."""
    return (layer.forward.__module__.startswith(f'{__package__}.')
            and not layer.has_own_messages()
            and all(isinstance(lin, Linear | torch.nn.Linear)
                    and lin.bias is None for lin in layer._linears()))


def check_powers(layer: 'TaylorLayer', powers: Powers) -> None:
    """Raises unless the powers give the layer's output on the graph."""
    if isinstance(powers, list):
        raise TypeError("'powers' is a list, as in a batch of graphs. Apply "
                        "'PrecomputePowers' to the batch, or to one graph")
    if not isinstance(powers, Powers):
        raise TypeError(f"'powers' must be the 'data.powers' of "
                        f"'PrecomputePowers', or come from 'Powers.load' (got"
                        f" '{type(powers).__name__}')")
    _check_layer(layer)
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


def _check_layer(layer: 'TaylorLayer') -> None:
    if layer.order > 1 and hasattr(layer, 'raw_beta'):
        raise ValueError(
            f"A per-node beta does not commute with the matrix, so "
            f"precomputed powers serve it at first order only (got "
            f"K={layer.order}). Use a scalar alpha, or sample neighbours")
    if any(p.requires_grad for p in layer.matrix.parameters()):
        raise ValueError(f"The matrix {layer.matrix} is learnable, so its "
                         f"powers cannot be precomputed. Freeze it")
    if layer._gcnconv_loop_weight > 0:
        raise ValueError("A converted 'GCNConv' keeps its own rule for self "
                         "loops, which the powers do not follow. Load its "
                         "'state_dict' into a new 'TaylorConv'")
    if not is_its_formula(layer) or layer.is_observed():
        raise NotImplementedError(
            f"'{type(layer).__name__}' replaces a step of the formula or has "
            f"a hook on it, which precomputed powers would skip. Call it on "
            f"the graph")


def _input_width(layer: 'TaylorLayer') -> int:
    """Not positive where any width serves."""
    if hasattr(layer, 'theta'):
        return layer.theta.size(1) if layer.theta.dim() == 2 else 0
    weight = layer._linears()[0].weight
    return 0 if torch.nn.parameter.is_lazy(weight) else weight.size(1)
