import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from ..matrices.checks import check_indices
from . import storage

Rows: TypeAlias = Tensor | Sequence[int] | slice | None


class Powers:
    r"""The powers :math:`\mathbf{P}^k \mathbf{X}` for :math:`k = 0 \dots K`,
    from :class:`PrecomputePowers` or :meth:`load`.

    :obj:`powers[k]` is a copy of the k-th.

    Attributes:
        K (int): The highest power.
        matrix (str): The name of :math:`\mathbf{P}`, with its options.
        flow (str): The direction in which the edges were read.
        degree (torch.Tensor): The row sums of :math:`\mathbf{A}`.
    """
    def __init__(self, values: Tensor, degree: Tensor, matrix: str,
                 flow: str) -> None:
        # [N, K + 1, F], so that one read from disk serves a node. No view of
        # it leaves this class: a write to a mapped file would be fatal.
        self._values = values
        self.degree, self.matrix, self.flow = degree, matrix, flow

    @property
    def K(self) -> int:
        return self._values.size(1) - 1

    @property
    def num_nodes(self) -> int:
        return self._values.size(0)

    @property
    def num_features(self) -> int:
        return self._values.size(2)

    def save(self, file: str | os.PathLike) -> None:
        """Writes a safetensors file. A failure leaves any old one whole.

        A killed process leaves a folder :obj:`.partial-*` beside it, which you
        can delete.
        """
        storage.write(Path(file).expanduser(), self._values, self.degree,
                      self.matrix, self.flow)

    @classmethod
    def load(cls, file: str | os.PathLike) -> 'Powers':
        """Maps a file of :meth:`save`, which may be larger than memory."""
        return cls(*storage.read(Path(file).expanduser()))

    def to(self, device: torch.device | str | int,
           non_blocking: bool = False) -> 'Powers':
        """Moves all powers. A layer otherwise moves the rows that it uses."""
        values, degree = (tensor.to(device, non_blocking=non_blocking)
                          for tensor in (self._values, self.degree))
        return Powers(values, degree, self.matrix, self.flow)

    def node_ids(self, rows: Rows) -> Tensor:
        """Returns ``rows`` as checked ids, on the powers' device."""
        device = self._values.device
        if rows is None or isinstance(rows, slice):
            span = range(self.num_nodes)[rows or slice(None)]
            return span.start + span.step * torch.arange(
                len(span), device=device)

        ids = torch.as_tensor(rows, device=device)
        # As in torch's indexing, uint8 is a mask: Geom-GCN's splits have it.
        is_mask = ids.dtype in (torch.bool, torch.uint8)
        if (ids.dim() != 1 or (ids.is_floating_point() and len(ids) > 0)
                or (is_mask and len(ids) != self.num_nodes)):
            raise ValueError(
                f"'rows' must be a list of integer ids, or a mask over the "
                f"{self.num_nodes} nodes (got {ids.dtype} of the shape "
                f"{list(ids.shape)})")
        if is_mask:
            return ids.nonzero().flatten()
        check_indices(ids, self.num_nodes, 'rows')
        return ids.long()

    def select(self, n_id: Tensor, K: int) -> Tensor:
        """Copies some nodes' powers up to K, as ``[K + 1, nodes, F]``."""
        return self._values[:, :K + 1].index_select(0, n_id).transpose(0, 1)

    def __len__(self) -> int:
        return self.K + 1

    def __getitem__(self, k: int) -> Tensor:
        return self._values.select(1, operator.index(k)).clone(
            memory_format=torch.contiguous_format)

    def __repr__(self) -> str:
        return (f'Powers(K={self.K}, num_nodes={self.num_nodes}, '
                f'num_features={self.num_features}, matrix={self.matrix})')


# A data set that was processed with `PrecomputePowers` then loads again.
torch.serialization.add_safe_globals([Powers])
