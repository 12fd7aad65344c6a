from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch_geometric.transforms import BaseTransform

from .writer import write_matrix


class RepresentingMatrix(BaseTransform, torch.nn.Module):
    r"""A matrix :math:`\mathbf{P}` that represents a graph.

    An instance is a value for a layer's :obj:`matrix`, and also a transform
    that writes :math:`\mathbf{P}` into :obj:`data.edge_index` and
    :obj:`data.edge_weight` for a layer with :obj:`normalize=False`.

    To define your own, implement :meth:`weights`. It is a
    :class:`torch.nn.Module`, so it may have parameters. A layer calls it on
    every forward pass.
    """
    __jit_unused_properties__ = ['eigenvalue_range']  # noqa: RUF012

    def __new__(cls, *args: Any, **kwargs: Any) -> 'RepresentingMatrix':
        # Transforms do not usually call `super().__init__()`.
        matrix = super().__new__(cls)
        torch.nn.Module.__init__(matrix)
        return matrix

    @abstractmethod
    def weights(self, edge_index: Tensor, edge_weight: Tensor,
                num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        r"""Computes :math:`\mathbf{P}` from the adjacency matrix.

        A column :math:`(j, i)` of an :obj:`edge_index` is the entry
        :math:`[i, j]`. Repeated entries add up.

        Args:
            edge_index: The edges, as int64 of the shape :math:`[2, E]`.
            edge_weight: Their floating-point weights, of the shape
                :math:`[E]`. Do not change them in place.
            num_nodes: The number of nodes :math:`N`.

        Returns:
            Edges, their weights, and :math:`N` values that are added to the
            diagonal. Explainers need the very :obj:`edge_index` that came in.
        """

    @property
    def eigenvalue_range(self) -> tuple[float, float] | None:
        """An interval that holds the spectrum of every undirected graph with
        non-negative weights, or :obj:`None` if there is none.
        """
        return None

    @torch.jit.unused
    def forward(self, data: Any) -> Any:
        return write_matrix(data, self)

    def __repr__(self) -> str:
        return f'{self.__class__.__name__}({self.extra_repr()})'
