"""Precomputed powers. Stored graphs name the class by this file's path."""
import operator
import os
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..matrices import RepresentingMatrix, resolve_matrix
from ..matrices.checks import check_count, check_indices, is_finite
from ..matrices.degree import graph_degrees
from ..matrices.prepare import graph_operator
from ..matrices.resolver import matrix_name
from ..matrices.writer import graph_of, holds_matrix, second_normalisation
from ..signals import widen, working_dtype
from . import storage

Rows: TypeAlias = Tensor | Sequence[int] | slice | None

GIVEN_WEIGHTS = 'given weights'  # The matrix's name under `normalize=False`.
# It is relative to the weights' norm. Merging parallel edges rounds them.
CHECKSUM_TOLERANCE = 3e-7


class Powers:
    r"""The powers :math:`\mathbf{P}^k \mathbf{X}` for :math:`k = 0 \dots K`,
    for a layer's
    :meth:`~torch_geometric_tgcn.nn.TaylorLayer.forward_precomputed`.

    They come from :meth:`compute` or :meth:`load`, and do not follow later
    changes to the graph. :obj:`powers[k]` is a copy of the k-th.

    Attributes:
        K (int): The highest power.
        matrix (str): The name of :math:`\mathbf{P}`, with its options.
        flow (str): The direction in which the edges were read.
        degree (torch.Tensor): The row sums of :math:`\mathbf{A}`.
    """
    def __init__(self, values: Tensor | storage.MappedTensor, degree: Tensor,
                 matrix: str, flow: str,
                 checksum: float | None = None) -> None:
        # The shape is [N, K + 1, F], so that one read from disk serves a node.
        # No view may reach a user, as a write to a mapped file would crash.
        self._values = (values if isinstance(values, Tensor) else
                        values.tensor())
        self._origin, self._checksum = values, checksum
        self.degree, self.matrix, self.flow = degree, matrix, flow

    @classmethod
    @torch.no_grad()
    def compute(cls, data: Data, K: int,
                matrix: str | RepresentingMatrix = 'gcn', *,
                normalize: bool = True,
                flow: str = 'source_to_target') -> 'Powers':
        r"""Returns the powers of a graph, which stays as it is.

        They are dense, in float32, or in float64 if the features are.

        Args:
            data: The graph, with its features :obj:`x`.
            K: The highest power.
            matrix: The matrix, or its name, as for a layer.
            normalize: If :obj:`False`, the given edge weights are
                :math:`\mathbf{P}`, as after a matrix transform.
            flow: The layer's :obj:`flow`.
        """
        K, matrix = check_count('K', K), resolve_matrix(matrix, normalize)
        if flow not in ('source_to_target', 'target_to_source'):
            raise ValueError(f"'flow' must be 'source_to_target' or "
                             f"'target_to_source' (got {flow!r})")
        x = _features_of(data)
        if holds_matrix(data) and normalize:
            raise second_normalisation(
                repr(matrix),
                "Set 'normalize=False', or compute the powers first")
        graph = graph_of(data, "'Powers.compute'")
        P = graph_operator(matrix, x, *graph, flow)
        # Given weights need not sum to the degrees of their graph.
        degree = (data.degree if not normalize and 'degree' in data else
                  graph_degrees(x, 0, *graph, flow))
        if degree.shape != x.shape[:1]:
            raise ValueError(f"'data.degree' must have the shape [N] (got "
                             f"{list(degree.shape)})")

        values = torch.empty(len(x), K + 1, x.size(1), dtype=working_dtype(x),
                             device=x.device)
        for k, power in enumerate(P.powers(widen(x), K)):
            if not is_finite(power):
                raise ValueError(
                    "'data.x' holds a value that is not finite" if k == 0 else
                    f"The power {k} of {matrix} overflows {power.dtype}. Use "
                    f"a normalised matrix, or a lower 'K'")
            values[:, k] = power
        return cls(values, degree.to(values.dtype, copy=True),
                   matrix_name(matrix) if normalize else GIVEN_WEIGHTS, flow,
                   storage.edge_checksum(*graph, len(x))[0])

    def check(self, data: Data) -> None:
        """Raises unless the powers were computed from this graph.

        Another format, order of edges or device is no difference. The oldest
        files know only their features.
        """
        x, first = _features_of(data).detach(), self._values[:, 0]
        if not torch.equal(x.to_dense().to(first), first):
            raise _computed_from_other('features')
        checksum, norm = storage.edge_checksum(
            *graph_of(data, "'Powers.check'"), len(x))
        if self._checksum is not None and not (
                abs(checksum - self._checksum) <= CHECKSUM_TOLERANCE * norm):
            raise _computed_from_other('edges')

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

        A killed process leaves a hidden file beside it, which you can delete.
        """
        storage.write(Path(file).expanduser(), self._values, self.degree,
                      self.matrix, self.flow, self._checksum)

    @classmethod
    def load(cls, file: str | os.PathLike) -> 'Powers':
        """Maps a file of :meth:`save`, which may be larger than memory."""
        mapped, degree, about = storage.read(Path(file).expanduser())
        checksum = float(about['checksum']) if 'checksum' in about else None
        return cls(mapped, degree, about['matrix'], about['flow'], checksum)

    def to(self, device: torch.device | str | int,
           non_blocking: bool = False) -> 'Powers':
        """Moves all powers. A layer otherwise moves the rows that it uses."""
        values, degree = (tensor.to(device, non_blocking=non_blocking)
                          for tensor in (self._values, self.degree))
        return self if values is self._values else Powers(
            values, degree, self.matrix, self.flow, self._checksum)

    def cpu(self) -> 'Powers':
        """Moves all powers to main memory."""
        return self.to('cpu')

    def cuda(self, device: torch.device | str | int | None = None,
             non_blocking: bool = False) -> 'Powers':
        """Moves all powers to a GPU."""
        return self.to('cuda' if device is None else device, non_blocking)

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
        stack = self._values[:, :K + 1].index_select(0, n_id)
        self._clear_isolated(stack[:, 1:], n_id)
        return stack.transpose(0, 1)

    def _clear_isolated(self, higher: Tensor, n_id: Tensor | slice) -> None:
        # Stored powers may be of a normalised Laplacian that had 1, and not
        # 0, on the diagonal at a degree of 0. No other row depends on that.
        if self.matrix == 'LaplacianMatrix(normalized=True)':
            higher[self.degree[n_id] == 0] = 0

    def __len__(self) -> int:
        return self.K + 1

    def __getitem__(self, k: int) -> Tensor:
        power = self._values.select(1, operator.index(k)).clone(
            memory_format=torch.contiguous_format)
        if k % len(self) > 0:
            self._clear_isolated(power, slice(None))
        return power

    def __getstate__(self) -> dict[str, Any]:
        """The stored format. It holds the values whole, also mapped ones."""
        return {'_values': self._values, 'degree': self.degree,
                'matrix': self.matrix, 'flow': self.flow,
                'checksum': self._checksum}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Powers.__init__(self, state['_values'], state['degree'],
                        state['matrix'], state['flow'], state.get('checksum'))

    def __repr__(self) -> str:
        return (f'Powers(K={self.K}, num_nodes={self.num_nodes}, '
                f'num_features={self.num_features}, matrix={self.matrix})')


def _features_of(data: Data) -> Tensor:
    if not isinstance(data, Data):
        raise TypeError(f"The graph must be a 'Data' object (got "
                        f"'{type(data).__name__}')")
    if not isinstance(data.x, Tensor) or data.x.dim() != 2:
        raise ValueError("The powers need 'data.x', a tensor of the shape "
                         "[N, F]")
    if data.x.is_complex():
        raise ValueError("The powers are real. Set 'data.x' to "
                         "'torch.view_as_real(x).flatten(-2)'")
    return data.x


def _computed_from_other(part: str) -> ValueError:
    return ValueError(f"The powers were computed from other {part} than this "
                      f"graph has. Call 'Powers.compute' again")


# Another process, such as a loader's worker, then maps the same file.
ForkingPickler.register(Powers, lambda powers: (Powers, (
    powers._origin, powers.degree, powers.matrix, powers.flow,
    powers._checksum)))
# `torch.load` then opens powers, also those in a stored graph.
torch.serialization.add_safe_globals([Powers])
