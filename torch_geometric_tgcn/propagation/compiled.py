"""Custom ops that keep the CSR route, its checks and its cache under
:func:`torch.compile`.

A compiled program refers to a matrix through a *handle*: a tensor that holds
a number, and that keeps the matrix alive until the backward pass is done.
"""
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torch_geometric.typing import OptTensor

from ..matrices.checks import check_edges
from . import dense, kernels
from .csr import Csr, FilledCsr
from .product import shift_gradient
from .source import CsrSource

_MATRICES: dict[int, Csr] = {}
_NUMBERS = itertools.count()
# These ops run Python on every call, which a CUDA graph would not replay.
_OPTIONS: dict[str, Any] = dict(mutates_args=(),
                                tags=(torch.Tag.cudagraph_unsafe, ))


def _handle(matrix: Csr) -> Tensor:
    number = next(_NUMBERS)
    handle = torch.tensor([number], device='cpu')
    _MATRICES[number] = matrix
    weakref.finalize(handle.untyped_storage(), _MATRICES.pop, number)
    return handle


@custom_op('torch_geometric_tgcn::find_constant', **_OPTIONS)
def find_constant(token: Tensor, edge_index: Tensor, edge_weight: OptTensor,
                  num_nodes: int, dtype: torch.dtype, flipped: bool) -> Tensor:
    return _handle(
        CsrSource.from_token(token).constant(edge_index, edge_weight,
                                             num_nodes, dtype, flipped))


@custom_op('torch_geometric_tgcn::find_pattern', **_OPTIONS)
def find_pattern(token: Tensor, edge_index: Tensor, num_nodes: int) -> Tensor:
    return _handle(CsrSource.from_token(token).pattern(edge_index, num_nodes))


@custom_op('torch_geometric_tgcn::checked_edges', **_OPTIONS)
def checked_edges(edge_index: Tensor, edge_weight: Tensor,
                  num_nodes: int) -> Tensor:
    """Returns a copy, so that whatever uses it runs after the checks."""
    check_edges(edge_index, edge_weight, num_nodes)
    return edge_index.clone(memory_format=torch.contiguous_format)


@custom_op('torch_geometric_tgcn::product', **_OPTIONS)
def product(handle: Tensor, entries: OptTensor, x: Tensor, shift: OptTensor,
            add: OptTensor, transposed: bool) -> Tensor:
    matrix = _MATRICES[int(handle)].side(transposed)
    if entries is not None:
        matrix = FilledCsr(matrix, entries)
    return kernels.multiply(matrix, x, shift, add)


@custom_op('torch_geometric_tgcn::entry_dots', **_OPTIONS)
def entry_dots(handle: Tensor, entries: Tensor, left: Tensor,
               right: Tensor) -> Tensor:
    return kernels.entry_dots(_MATRICES[int(handle)], left, right)


@custom_op('torch_geometric_tgcn::dense_product', **_OPTIONS)
def dense_product(x: Tensor, weight: Tensor) -> Tensor:
    return dense.multiply(x, weight)


def _fake_handle(token: Tensor, *args: Any) -> Tensor:
    return token.new_empty(1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.transposed = inputs[5]


def _backward(ctx: Any, grad: Tensor) -> tuple[OptTensor, ...]:
    handle, entries, x, shift = ctx.saved_tensors
    _, needs_entries, needs_x, needs_shift, needs_add, _ = ctx.needs_input_grad
    grad_entries = grad_x = grad_shift = None
    if needs_entries:
        ends = (x, grad) if ctx.transposed else (grad, x)
        grad_entries = entry_dots(handle, entries, *ends)
    if needs_shift:
        grad_shift = shift_gradient(grad, x, shift)
    if needs_x:
        grad_x = product(handle, entries, grad, shift, None,
                         not ctx.transposed)
    return (None, grad_entries, grad_x, grad_shift,
            grad if needs_add else None, None)


find_constant.register_fake(_fake_handle)
find_pattern.register_fake(_fake_handle)
checked_edges.register_fake(lambda edges, *_: edges.new_empty(edges.shape))
product.register_fake(lambda handle, entries, x, *_: x.new_empty(x.shape))
entry_dots.register_fake(
    lambda handle, entries, *_: entries.new_empty(entries.shape))
product.register_autograd(_backward, setup_context=_save)
dense_product.register_fake(
    lambda x, weight: x.new_empty(x.size(0), weight.size(0)))
dense_product.register_autograd(
    lambda ctx, grad: dense.gradients(ctx, grad, dense_product),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
