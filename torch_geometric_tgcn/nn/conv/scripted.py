"""The edge route again, in the little Python that TorchScript compiles.

It has no subclasses or callbacks, so it cannot run the operators. Nothing else
uses this file, which can go when torch drops TorchScript.
"""
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor

from ...graph.pagerank import solver_steps
from ...matrices.formats import fill_weights, oriented
from ...signals import along_nodes, widen, working_dtype
from .formula import check_width


class ScriptedOperator:
    def __init__(self, entries: tuple[Tensor, Tensor, Tensor],
                 shift: Tensor) -> None:
        self.entries = entries
        self.shift = shift

    def shifted(self, shift: Tensor) -> 'ScriptedOperator':
        return ScriptedOperator(self.entries, self.shift + shift)


if TYPE_CHECKING:
    AnyOperator: TypeAlias = Any
else:  # In Python it is an `Operator`, but only TorchScript reads this.
    AnyOperator = ScriptedOperator


class Scriptable(MessagePassing):
    def _scripted_operator(self, x: Tensor, edge_index: Tensor,
                           edge_weight: OptTensor) -> ScriptedOperator:
        edges = oriented(edge_index.long(), self.flow)
        weight = fill_weights(edge_index, edge_weight, working_dtype(x))
        num_nodes, zero = x.size(self.node_dim), weight.new_zeros(1)
        if hasattr(self.matrix, 'teleport') and hasattr(self.matrix, 'walk'):
            if self._teleport > 0:
                return ScriptedOperator(
                    self.matrix.walk.weights(edges, weight, num_nodes), zero)
        return ScriptedOperator(self.matrix.weights(edges, weight, num_nodes),
                                zero)

    def _scripted_formula(self, S: ScriptedOperator, x: Tensor) -> Tensor:
        if hasattr(self, 'lins'):
            terms = [widen(lin(x)) for lin in self.lins]
        elif hasattr(self, 'lin'):
            terms = [widen(self.lin(x))]
        else:
            terms = [widen(x)]
        theta = torch.jit.annotate(OptTensor, self.coefficients())
        if theta is not None:
            check_width(theta, terms[0])

        out = torch.zeros_like(terms[0])
        for k in range(self.order, -1, -1):
            if k < self.order:
                out = self._scripted_product(S, out) + S.shift * out
            term = terms[k if len(terms) > 1 else 0]
            if theta is not None:
                out = out + theta[k] * term
            elif k == self.order or len(terms) > 1:
                out = out + term
        bias = self.bias
        return out if bias is None else out + bias

    def _scripted_product(self, S: ScriptedOperator, x: Tensor) -> Tensor:
        edges, weight, diagonal = S.entries
        edges, weight = oriented(edges, self.flow), weight.to(working_dtype(x))
        diagonal = along_nodes(diagonal.to(weight.dtype), x, self.node_dim)
        out, steps = x, [(1.0, 0.0, 0.0)]
        if self._teleport > 0:
            out, steps = self._teleport * x, solver_steps(self._teleport,
                                                          False)
        for a, _, c in steps:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            sums = self.propagate(edges, x=out, edge_weight=weight)
            out = a * (sums + diagonal * out) + c * x
        return out
