from functools import reduce
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor

from ..execution import require
from ..matrices import RepresentingMatrix, resolve_matrix
from ..matrices.checks import check_count
from ..powers import Powers, Rows
from ..propagation import Operator, Propagation, SparseInputLinear
from ..propagation.signals import along_nodes
from .computed import read_only
from .precomputed import check_powers, shift_powers

FIXED_OPTIONS = ('normalize', 'improved', 'add_self_loops', 'K', 'num_nodes')
USE_SET_SHIFT = ("'alpha' and 'beta' are computed on each read. Call "
                 "'set_shift(value)' to change them")


class TaylorLayer(Propagation):
    r"""The base of all layers: a matrix :math:`\mathbf{P}`, and a learnable
    shift :math:`\alpha` or :math:`\beta` of its diagonal.

    Every layer takes these options, by keyword.

    Args:
        matrix: :obj:`"gcn"`, :obj:`"adjacency"`, :obj:`"random_walk"`,
            :obj:`"pagerank"`, :obj:`"laplacian"`,
            :obj:`"normalized_laplacian"`, or a
            :class:`~torch_geometric_tgcn.transforms.RepresentingMatrix`.
        normalize: If :obj:`False`, the given edge weights are
            :math:`\mathbf{P}`.
        improved: If :obj:`True`, an added self loop weighs 2.
        add_self_loops: If :obj:`False`, :obj:`"gcn"` and :obj:`"pagerank"`
            add no self loops.
        cached: Accepted as in :class:`~torch_geometric.nn.conv.GCNConv`. It
            changes nothing: the matrix is always reused, and never stale.
        shift_scale: The shift is this factor times a parameter, so the factor
            sets the size of its steps. The paper has :obj:`1.0`.
        **kwargs: Arguments of
            :class:`~torch_geometric.nn.conv.MessagePassing`, such as
            :obj:`flow`. :obj:`aggr` must be a sum.

    Attributes:
        num_hops (int): How far a node's output reaches into the graph.
    """
    __jit_unused_properties__ = [  # noqa: RUF012
        'alpha', 'beta', 'explain', 'decomposed_layers'
    ]

    shift_scale: Tensor
    raw_alpha: Tensor
    raw_beta: Tensor

    def __init__(
        self,
        order: int,
        *,
        matrix: str | RepresentingMatrix = 'gcn',
        normalize: bool = True,
        improved: bool = False,
        add_self_loops: bool | None = None,
        cached: bool = False,
        shift_scale: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            resolve_matrix(matrix, normalize, improved, add_self_loops),
            check_count('K', order), **kwargs)
        if not 0 < shift_scale < float('inf'):
            raise ValueError(f"'shift_scale' must be positive and finite (got"
                             f" {shift_scale}). To fix the shift, set "
                             f"'train_alpha' or 'train_beta' to False")
        self.normalize = bool(normalize)
        self.improved = bool(improved)
        self.cached = bool(cached)
        self.add_self_loops = any(
            getattr(module, 'add_self_loops', False)
            for module in self.matrix.modules())
        self._initial_scale = float(shift_scale)
        self.register_buffer('shift_scale', torch.tensor(self._initial_scale))

    def register_shift(self, name: str, value: float | Tensor, train: bool,
                       num_nodes: int | None = None) -> None:
        """Creates the parameter behind ``alpha`` or ``beta``."""
        self._shift_name = name
        self._per_node = num_nodes is not None
        raw = torch.empty(
            1 if num_nodes is None else check_count('num_nodes', num_nodes))
        if train:
            self.register_parameter(f'raw_{name}', Parameter(raw))
        else:
            self.register_buffer(f'raw_{name}', raw)
        self._initial_shift = self._checked_shift(value).tolist()

    def register_bias(self, out_channels: int, bias: bool) -> None:
        self.register_parameter(
            'bias', Parameter(torch.empty(out_channels)) if bias else None)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters, the shift included."""
        super().reset_parameters()
        self.shift_scale.fill_(self._initial_scale)
        self.set_shift(self._initial_shift)
        reset(self.matrix)
        for lin in self._linears():
            reset(lin)
        if getattr(self, 'bias', None) is not None:
            torch.nn.init.zeros_(self.bias)

    @property
    def alpha(self) -> Tensor:
        """The scalar shift of the formula. Read-only."""
        return read_only(self.shift_scale * self.raw_alpha.squeeze(0),
                         USE_SET_SHIFT)

    @property
    def beta(self) -> Tensor:
        """The formula's shift for each node. Read-only."""
        return read_only(self.shift_scale * self.raw_beta, USE_SET_SHIFT)

    @torch.jit.unused
    def set_shift(self, value: Any) -> None:
        """Writes ``alpha`` or ``beta``: one value, or one for each node."""
        raw = getattr(self, f'raw_{self._shift_name}')
        with torch.no_grad():
            raw.copy_(self._checked_shift(value).to(raw) / self.shift_scale)

    def shift(self, x: Tensor, n_id: OptTensor = None) -> Tensor:
        """The shift, shaped to multiply ``x``."""
        if hasattr(self, 'raw_alpha'):
            if n_id is not None:
                raise ValueError("'n_id' selects from a per-node beta, which "
                                 "this layer lacks. Drop it, or set "
                                 "'num_nodes'")
            return self.shift_scale * self.raw_alpha
        else:  # TorchScript compiles only the branch that applies.
            raw = self.raw_beta
            if self._per_node:
                raw = select_nodes(raw, x.size(self.node_dim), n_id)
            return along_nodes(self.shift_scale * raw, x, self.node_dim)

    def hops_first(self, P: Operator, x: Tensor, out_channels: int) -> bool:
        """Whether to propagate before the weights widen ``x``."""
        if not torch.jit.is_scripting():
            return (self.may_hop_first(P, x) and x.size(-1) < out_channels
                    and all(map(is_plain_linear, self._linears())))
        return False

    def finish(self, out: Tensor, x: Tensor,
               bias: OptTensor = None) -> Tensor:
        """Rounds to the dtype that ``GCNConv`` would return."""
        if bias is None:
            return out.to(x.dtype)
        return out.to(torch.promote_types(x.dtype, bias.dtype))

    def weigh(self, k: int, x: Tensor) -> OptTensor:
        """Applies the weights of the k-th power, if the formula has it."""
        return self.lin(x) if k == 1 else None

    def weigh_all(self, powers: list[Tensor]) -> Tensor:
        """The formula without its bias, from the shifted powers of x."""
        terms = [self.weigh(k, power) for k, power in enumerate(powers)]
        return reduce(torch.add, [term for term in terms if term is not None])

    def shift_of_rows(self, x: Tensor, n_id: Tensor, degree: Tensor) -> Tensor:
        """The shift of some of the graph's nodes, shaped to multiply ``x``."""
        return self.shift(x, n_id if self._per_node else None)

    def forward_precomputed(self, powers: Powers, rows: Rows = None) -> Tensor:
        r"""Returns rows of the layer's output on the whole graph, without
        the graph.

        All parameters get their gradients, the shift too. A shift for each
        node does not commute with :math:`\mathbf{P}`, so it is refused above
        the first order.

        Args:
            powers: From
                :class:`~torch_geometric_tgcn.transforms.PrecomputePowers`,
                with this layer's matrix and at least its order. With
                :obj:`normalize=False`, any matrix serves. They may be on
                another device than the layer.
            rows: Node ids, a mask or a slice. The default is every node.
        """
        check_powers(self, powers)
        n_id = powers.node_ids(rows)
        device = self.shift_scale.device
        stack = powers.select(n_id, self.order).to(device)
        x = stack[0].to(self.shift_scale.dtype)
        shift = self.shift_of_rows(x, n_id.to(device),
                                   powers.degree[n_id].to(device))
        shifted = shift_powers(stack, shift.to(stack.dtype))
        out = self.weigh_all([power.to(x.dtype) for power in shifted])
        bias = getattr(self, 'bias', None)
        return self.finish(add_bias(out, bias), x, bias)

    def _linears(self) -> list[Any]:
        if hasattr(self, 'lins'):
            return list(self.lins)
        return [self.lin] if hasattr(self, 'lin') else []

    def _checked_shift(self, value: Any) -> Tensor:
        name = self._shift_name
        count = getattr(self, f'raw_{name}').numel()
        shift = torch.as_tensor(value, dtype=torch.float64,
                                device='cpu').detach().squeeze()
        if shift.shape not in ((), (count, )):
            allowed = f' or {count}, one for each node' if count != 1 else ''
            raise ValueError(f"'{name}' has the shape {list(shift.shape)}. "
                             f"Pass one value{allowed}")
        if not shift.isfinite().all():
            raise ValueError(f"'{name}' must be finite")
        return shift

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ('alpha', 'beta'):
            raise AttributeError(USE_SET_SHIFT)
        if name in FIXED_OPTIONS and self.__dict__.get(name, value) != value:
            raise AttributeError(
                f"'{name}' is fixed once the layer is built. Build a new "
                f"layer with it, and load this one's 'state_dict'")
        super().__setattr__(name, value)

    def describe(self, *arguments: object) -> str:
        parts = [str(argument) for argument in arguments]
        if not self.normalize:
            parts.append('normalize=False')
        elif repr(self.matrix) != 'GCNMatrix()':
            parts.append(f'matrix={self.matrix}')
        return f"{self.__class__.__name__}({', '.join(parts)})"


def check_in_channels(in_channels: int) -> None:
    if not isinstance(in_channels, Integral):
        raise ValueError(f"'in_channels' must be one integer (got "
                         f"{in_channels!r}): bipartite graphs are not "
                         f"supported")


def make_linear(in_channels: int, out_channels: int) -> SparseInputLinear:
    check_in_channels(in_channels)
    return SparseInputLinear(in_channels, out_channels, bias=False,
                             weight_initializer='glorot')


def is_plain_linear(lin: torch.nn.Module) -> bool:
    """Whether it commutes with P, and no hook would see its input change."""
    lazy_hooks = int(hasattr(lin, '_hook'))
    return (type(lin) is SparseInputLinear and lin.bias is None
            and not lin._forward_hooks
            and len(lin._forward_pre_hooks) == lazy_hooks)


def add_bias(out: Tensor, bias: OptTensor) -> Tensor:
    return out if bias is None else out + bias


def select_nodes(beta: Tensor, num_rows: int, n_id: OptTensor) -> Tensor:
    if n_id is None:
        if not torch.jit.is_tracing() and beta.size(0) != num_rows:
            raise ValueError(
                f"beta holds {beta.size(0)} values ('num_nodes'), but 'x' has"
                f" {num_rows} nodes. Pass 'n_id' for a subgraph, or use "
                f"'AdaptiveTaylorConv' on other graphs")
        return beta
    if not torch.jit.is_tracing() and (
            n_id.dim() != 1 or n_id.size(0) != num_rows
            or (n_id.dtype != torch.int64 and n_id.dtype != torch.int32)):
        raise ValueError(f"'n_id' must hold one integer id for each of the "
                         f"{num_rows} nodes of 'x'")
    require((n_id >= 0) & (n_id < beta.size(0)),
            "'n_id' holds an id that beta has no value for. Ids run from 0 "
            "to 'num_nodes' - 1")
    return beta.index_select(0, n_id)
