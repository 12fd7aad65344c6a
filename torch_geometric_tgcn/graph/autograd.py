"""The backends' products, with their gradients to any order on any device.

:func:`spmm`, :func:`solve` and :func:`sddmm` serve eager and compiled calls.
:func:`layer` and :func:`polynomial` make several steps of an eager call one.
"""
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op
from torch_geometric.typing import OptTensor

from ..backends import backend_for
from ..backends.reference import Needs, TorchBackend, shift_gradient
from ..compat import OP_OPTIONS, is_last_backward
from . import pagerank
from .handles import look_up
from .prepared import PreparedGraph

Gradients = tuple[OptTensor, ...]
# Places in `needs_input_grad`: the fields of a `Sparse`, then the arguments.
VALUES, X, SHIFT, ADD = 1, 3, 4, 5


class Sparse(NamedTuple):
    """A matrix, as autograd sees it.

    ``graph`` is a handle under :func:`torch.compile`. ``values`` fill a
    pattern, and get the matrix's gradient.
    """
    graph: PreparedGraph | Tensor
    values: OptTensor = None
    transposed: bool = False

    @staticmethod
    def filled(pattern: PreparedGraph | Tensor, values: Tensor,
               transposed: bool = False) -> 'Sparse':
        if isinstance(pattern, PreparedGraph):
            pattern = pattern.with_values(values)
        return Sparse(pattern, values, transposed)

    def t(self) -> 'Sparse':
        return Sparse(self.graph, self.values, not self.transposed)


def _save(ctx: Any, graph: PreparedGraph | None, *tensors: OptTensor) -> None:
    ctx.graph, ctx.count = graph, len(tensors)
    # These may be the caller's tensors, so autograd has to watch for edits.
    borrowed = () if graph is None or graph.is_cached else graph.coo
    ctx.save_for_backward(*tensors, *borrowed)


def _restore(ctx: Any) -> tuple[Any, ...]:
    """Frees the graph with the saved tensors, as a loss may be kept."""
    saved = ctx.graph, *ctx.saved_tensors[:ctx.count]
    if is_last_backward():
        ctx.graph = None
    return saved


# Single products #############################################################


def _differentiable(name: str, schema: str, kernel: Callable[..., Tensor],
                    keep: Callable[..., Gradients],
                    gradients: Callable[..., Gradients],
                    like: int) -> Callable[..., Tensor]:
    """Returns a function of a :class:`Sparse` and further arguments.

    Args:
        name: The name of the custom op.
        schema: The types of the further arguments.
        kernel: Maps a prepared graph and those arguments to the output.
        keep: Maps ``ctx``, the output and the arguments to what is saved.
        gradients: Maps ``ctx``, the matrix, the output's gradient and what was
            saved to the gradients of the values and of the arguments.
        like: The output is shaped as the values (0), or as an argument.
    """
    def run(graph: PreparedGraph, _: OptTensor, transposed: bool,
            *arguments: Any) -> Tensor:
        return kernel(graph.t() if transposed else graph, *arguments)

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        graph, values, ctx.transposed, *arguments = inputs
        graph, handle = ((graph, None) if isinstance(graph, PreparedGraph) else
                         (None, graph))
        _save(ctx, graph, handle, values, *keep(ctx, output, *arguments))

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        setup(ctx, inputs, output := run(*inputs))
        return output

    def backward(ctx: Any, grad: Tensor) -> Gradients:
        graph, handle, values, *kept = _restore(ctx)
        matrix = Sparse(graph or handle, values, ctx.transposed)
        grad_values, *others = gradients(ctx, matrix, grad.contiguous(), *kept)
        return None, grad_values, None, *others

    def run_op(handle: Tensor, values: OptTensor, transposed: bool,
               *arguments: Any) -> Tensor:
        graph = look_up(handle).t() if transposed else look_up(handle)
        return kernel(graph if values is None else graph.with_values(values),
                      *arguments)

    def fake(handle: Tensor, values: Any, _: bool, *arguments: Any) -> Tensor:
        model = (values, *arguments)[like]
        return model.new_empty(model.shape)

    # The op would cost an eager call some 30 microseconds.
    function: Any = type(name, (torch.autograd.Function, ), {
        'forward': staticmethod(forward), 'backward': staticmethod(backward)})
    op = custom_op(
        f'torch_geometric_tgcn::{name}', run_op, **OP_OPTIONS,
        schema=f'(Tensor graph, Tensor? values, bool transposed, {schema}) '
        f'-> Tensor')
    op.register_fake(fake)
    op.register_autograd(backward, setup_context=setup)

    def call(matrix: Sparse, *arguments: Any) -> Tensor:
        if isinstance(matrix.graph, Tensor):
            return op(*matrix, *arguments)
        if torch.is_grad_enabled():
            return function.apply(*matrix, *arguments)
        return run(matrix.graph, *matrix[1:], *arguments)

    return call


def _matrix_gradients(ctx: Any, matrix: Sparse, shift: OptTensor, left: Tensor,
                      right: Tensor) -> Gradients:
    """The parts of ``left @ right.T`` for the values, and for the shift."""
    grad_values = grad_shift = None
    if ctx.needs_input_grad[VALUES]:
        grad_values = sddmm(matrix, left, right)
    if shift is not None and ctx.needs_input_grad[SHIFT]:
        grad_shift = shift_gradient(shift, left, right)
    return grad_values, grad_shift


def _if_matrix_learns(ctx: Any, tensor: Tensor) -> OptTensor:
    needs = ctx.needs_input_grad
    return tensor if needs[VALUES] or needs[SHIFT] else None


def _spmm_gradients(ctx: Any, matrix: Sparse, grad: Tensor, x: Tensor,
                    shift: OptTensor) -> Gradients:
    needs = ctx.needs_input_grad
    grad_values, grad_shift = _matrix_gradients(ctx, matrix, shift, grad, x)
    grad_x = spmm(matrix.t(), grad, shift, None) if needs[X] else None
    return grad_values, grad_x, grad_shift, grad if needs[ADD] else None


# spmm(M, x, shift, add) = (M + diag(shift)) @ x + add
spmm = _differentiable(
    'spmm', 'Tensor x, Tensor? shift, Tensor? add',
    lambda graph, x, *terms: backend_for(x).spmm(graph, x, *terms),
    lambda ctx, out, x, shift, add: (_if_matrix_learns(ctx, x), shift),
    _spmm_gradients, like=1)


def _solve_keeps(ctx: Any, out: Tensor, x: Tensor, shift: OptTensor,
                 teleport: float) -> Gradients:
    ctx.teleport = teleport
    return _if_matrix_learns(ctx, out), shift


def _solve_gradients(ctx: Any, matrix: Sparse, grad: Tensor, out: OptTensor,
                     shift: OptTensor) -> Gradients:
    # dP = (1 - t) / t * P dM P, so no iterate has to be kept.
    grad_x = solve(matrix.t(), grad, shift, ctx.teleport)
    if out is None:
        return None, grad_x, None, None
    grad_values, grad_shift = _matrix_gradients(
        ctx, matrix, shift, (1 / ctx.teleport - 1) * grad_x, out)
    return grad_values, grad_x, grad_shift, None


# solve(M, x, shift, t) = t (I - (1 - t) (M + diag(shift)))^-1 @ x
solve = _differentiable('solve', 'Tensor x, Tensor? shift, float teleport',
                        pagerank.solve, _solve_keeps, _solve_gradients, like=1)


def _sddmm_gradients(ctx: Any, matrix: Any, grad: Tensor, left: Tensor,
                     right: Tensor) -> Gradients:
    # Only an eager call gets here: a compiled one has no second derivative.
    matrix = Sparse.filled(matrix.graph.pattern, grad, matrix.transposed)
    return (None, spmm(matrix, right, None, None),
            spmm(matrix.t(), left, None, None))


# sddmm(M, left, right) = left[i] @ right[j] for each entry [i, j] of M
sddmm = _differentiable(
    'sddmm', 'Tensor left, Tensor right',
    lambda graph, *ends: backend_for(ends[0]).sddmm(graph.pattern, *ends),
    lambda ctx, out, *ends: ends, _sddmm_gradients, like=0)


@custom_op('torch_geometric_tgcn::linear', mutates_args=())
def compiled_linear(x: Tensor, weight: Tensor) -> Tensor:
    return backend_for(x).linear(x, weight)


def _linear_gradients(ctx: Any, grad: Tensor) -> Gradients:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight = ctx.needs_input_grad
    return (compiled_linear(grad, weight.t()) if needs_x else None,
            grad.t() @ x if needs_weight else None)


compiled_linear.register_fake(
    lambda x, weight: x.new_empty(x.size(0), weight.size(0)))
compiled_linear.register_autograd(
    _linear_gradients,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))

# Several steps as one ########################################################


def layer(backend: TorchBackend, graph: PreparedGraph | None, x: Tensor,
          weight: OptTensor, shift: OptTensor, add: OptTensor) -> Tensor:
    """``(graph + diag(shift)) @ x @ weight.T + add``, of the given parts.

    With both a graph and a weight, the weight must require a gradient.
    """
    if torch.is_grad_enabled():
        return _Layer.apply(backend, graph, x, weight, shift, add)
    return backend.layer(graph, x, weight, shift, add, False)[0]


def polynomial(backend: TorchBackend, graph: PreparedGraph, shift: Tensor,
               theta: Tensor, x: Tensor) -> Tensor:
    """The sum of ``theta[k] * (graph + shift)^k @ x``, which keeps no power.

    Only a scalar shift can have a gradient.
    """
    if torch.is_grad_enabled():
        return _Polynomial.apply(backend, graph, shift, theta, x)
    return backend.polynomial(graph, shift, theta, x)


class _Differentiable(TorchBackend):
    """Runs the reference's backward passes for a second derivative."""
    def linear(self, x: Tensor, weight: Tensor,
               bias: OptTensor = None) -> Tensor:
        return torch.nn.functional.linear(x, weight, bias)

    def spmm(self, graph: PreparedGraph, x: Tensor, shift: OptTensor = None,
             *_: Any, **__: Any) -> Tensor:
        return spmm(Sparse(graph), x, shift, None)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: TorchBackend, graph: PreparedGraph | None,
                x: Tensor, weight: OptTensor, shift: OptTensor,
                add: OptTensor) -> Tensor:
        _, _, needs_x, needs_weight, needs_shift, needs_add = (
            ctx.needs_input_grad)
        out, weighted = backend.layer(graph, x, weight, shift, add,
                                      needs_shift)
        ctx.backend = backend
        ctx.needs = Needs(needs_x, needs_weight, needs_shift,
                          needs_add and add is not None and add.dim() == 1)
        if weight is not None and not needs_x:
            # As in `GCNConv`, the weight may then be updated in the meantime.
            # Only the shift's gradient may read it, and gets a snapshot.
            ctx.live_weight = ctx.snapshot = weight
            if needs_shift and weighted is None:
                ctx.snapshot = weight.clone()
        _save(ctx, graph, x if needs_weight else None,
              weight if needs_x else None, shift, weighted)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        graph, x, weight, shift, weighted = _restore(ctx)
        backend, grad = ctx.backend, grad.contiguous()
        live_weight = getattr(ctx, 'live_weight', weight)
        weight = getattr(ctx, 'snapshot', weight)
        if torch.is_grad_enabled():
            backend = _Differentiable()
            if ctx.needs.shift and weight is not None:
                # `weighted` keeps its value, and gains a gradient.
                if weighted is None:
                    weighted = (x @ weight.t()).detach()
                recomputed = x @ live_weight.t()
                weighted = weighted + (recomputed - recomputed.detach())
        *grads, grad_add = backend.layer_backward(graph, grad, x, weight,
                                                  shift, weighted, ctx.needs)
        if grad_add is None and ctx.needs_input_grad[-1]:
            grad_add = grad
        return None, None, *grads, grad_add


class _Polynomial(torch.autograd.Function):
    """Its adjoint is the same polynomial in the transpose."""
    @staticmethod
    def forward(ctx: Any, backend: TorchBackend, graph: PreparedGraph,
                alpha: Tensor, theta: Tensor, x: Tensor) -> Tensor:
        _, _, needs_alpha, needs_theta, _ = ctx.needs_input_grad
        ctx.backend = backend
        _save(ctx, graph, alpha, theta,
              x if needs_alpha or needs_theta else None)
        return backend.polynomial(graph, alpha, theta, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        graph, alpha, theta, x = _restore(ctx)
        *_, needs_theta, needs_x = ctx.needs_input_grad
        backend = _Differentiable() if torch.is_grad_enabled() else ctx.backend
        grad_x, grad_theta = backend.polynomial_backward(graph, alpha, theta,
                                                         grad, x, needs_x)
        if grad_theta is None:
            return None, None, None, None, grad_x

        # A scalar commutes with the matrix, so the derivative of the k-th
        # power is k times the power below it.
        slopes = (theta[1:] * grad_theta[:-1]).movedim(0, -1)
        orders = torch.arange(1, len(theta), device=theta.device)
        return (None, None, (slopes * orders).sum().view(alpha.shape),
                grad_theta if needs_theta else None, grad_x)
