"""Sparse matrices in compressed rows, with their transposes."""
import numpy as np
import torch
from torch import Tensor
from torch_geometric.index import ptr2index
from torch_geometric.typing import OptTensor


def index_dtype(*sizes: int) -> torch.dtype:
    """The narrowest dtype that can count up to each of ``sizes``."""
    return torch.int32 if max(sizes) < 2**31 else torch.int64


class Csr:
    """A constant matrix: compressed rows plus an optional dense diagonal.

    It owns its memory. Entries may repeat, and then add up.
    """
    def __init__(self, rowptr: Tensor, col: Tensor, value: Tensor,
                 num_cols: int, diagonal: OptTensor = None) -> None:
        self.rowptr, self.col, self.value = rowptr, col, value
        self.shape = (rowptr.numel() - 1, num_cols)
        self.diagonal = diagonal
        self.kept_order = False  # Whether `from_entries` had no need to sort.
        self._transpose: Csr | None = None
        self._is_own_transpose = False

    @staticmethod
    def from_entries(row: Tensor, col: Tensor, value: Tensor,
                     shape: tuple[int, int],
                     diagonal: OptTensor = None) -> 'Csr':
        dtype = index_dtype(*shape, value.numel())
        row, col = row.to(dtype, copy=True), col.to(dtype, copy=True)
        matrix = _compress(row, col, value, shape, diagonal)
        # PyG's usual order of edges gives the transpose with no sort.
        if _is_sorted(col):
            matrix._keep_transpose(
                _compress(col, row, value, shape[::-1], diagonal))
        return matrix

    def rows(self) -> Tensor:
        return ptr2index(self.rowptr, output_size=self.col.numel())

    def side(self, transposed: bool) -> 'Csr':
        """The matrix, or its transpose, which is built on first use."""
        if not transposed:
            return self
        if self._transpose is None and not self._is_own_transpose:
            other = _compress(self.col, self.rows(), self.value,
                              self.shape[::-1], self.diagonal)
            other.kept_order &= self.kept_order
            self._keep_transpose(other)
        return self._transpose or self

    def is_symmetric(self) -> bool:
        """May be false for a symmetric matrix whose rows are not sorted."""
        return self.side(transposed=True) is self

    def _keep_transpose(self, other: 'Csr') -> None:
        if (self.shape == other.shape
                and torch.equal(self.rowptr, other.rowptr)
                and torch.equal(self.col, other.col)
                and torch.equal(self.value, other.value)):
            self._is_own_transpose = True
        else:
            self._transpose = other


class FilledCsr(Csr):
    """A pattern filled with values that change from call to call.

    A pattern is a :class:`Csr` whose values are positions in ``entries``.
    """
    def __init__(self, pattern: Csr, entries: Tensor) -> None:
        self.pattern, self.entries = pattern, entries.detach().contiguous()
        value = (self.entries if pattern.kept_order else _take(
            self.entries, pattern.value))
        super().__init__(pattern.rowptr, pattern.col, value, pattern.shape[1])

    def side(self, transposed: bool) -> Csr:
        if not transposed:
            return self
        if self._transpose is None:
            self._transpose = FilledCsr(self.pattern.side(True), self.entries)
        return self._transpose


def make_pattern(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Csr:
    positions = torch.arange(row.numel(), device=row.device)
    return Csr.from_entries(row, col, positions, shape)


def _is_sorted(index: Tensor) -> bool:
    return index.numel() < 2 or int(index.diff().min()) >= 0


def _compress(row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, ...],
              diagonal: OptTensor) -> Csr:
    kept_order = _is_sorted(row)
    if kept_order:
        value = value.clone(memory_format=torch.contiguous_format)
    else:
        row, order = row.sort(stable=True)
        col, value = _take(col, order), _take(value, order)
    rowptr = torch._convert_indices_from_coo_to_csr(
        row, shape[0], out_int32=row.dtype == torch.int32)
    matrix = Csr(rowptr, col, value, shape[1], diagonal)
    matrix.kept_order = kept_order
    return matrix


def _take(values: Tensor, index: Tensor) -> Tensor:
    if not values.is_cpu:
        return values.take(index)
    # NumPy gathers single values up to four times as fast as torch.
    positions: np.ndarray = np.from_dlpack(index)
    return torch.from_numpy(np.from_dlpack(values.detach()).take(positions))
