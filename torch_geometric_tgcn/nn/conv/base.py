from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from ...compat import converts_through, is_eager
from ...matrices import RepresentingMatrix, resolve_matrix
from ...matrices.checks import check_count
from ...matrices.formats import edges_for
from ...matrices.gcnconv_rule import gcnconv_weights
from ...operators import edge_operator, has_kernels, row_operator
from ...powers import Powers, Rows
from ...signals import along_nodes
from ..computed import read_only
from . import messages, options, state
from .formula import Formula, check_parts, linears, rounded
from .precomputed import precomputed_output
from .scripted import AnyOperator, Scriptable
from .shift import checked_shift, scaled, select_nodes


@converts_through(state.keep_filter_precise)
class TaylorLayer(Scriptable):
    r"""The base of all layers. With :math:`\mathbf{S} = \mathbf{P} + \alpha
    \mathbf{I}`, or :math:`\mathbf{P} + \mathrm{diag}(\boldsymbol{\beta})`:

    .. math::
        \mathbf{X}' = \sum_{k=0}^{K} \theta_k \mathbf{S}^k \mathbf{X}
        \mathbf{\Theta}_k + \mathbf{b}

    A subclass states its formula by what it has: :meth:`coefficients` for the
    :math:`\theta_k`, a linear map :obj:`lin` for one :math:`\mathbf{\Theta}`
    or :obj:`lins` for one on each power, and :obj:`bias`.

    Args:
        order: The highest power :math:`K`, from a subclass. Every layer takes
            the other options, by keyword.
        matrix: :obj:`"gcn"`, :obj:`"adjacency"`, :obj:`"random_walk"`,
            :obj:`"neighbor"`, :obj:`"pagerank"`, :obj:`"laplacian"`,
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
        full_precision (tuple): Names the tensors that, like the shift, stay in
            float32 when the layer has 16 bits.
    """
    __jit_unused_properties__ = [  # noqa: RUF012
        'alpha', 'beta', 'explain', 'decomposed_layers'
    ]

    node_dim: int
    full_precision: tuple[str, ...] = ()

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
        super().__init__(**messages.summing(kwargs))
        self.order = check_count('K', order)
        self.cached = bool(cached)
        self.gcnconv_loops = False
        options.choose_matrix(
            self, resolve_matrix(matrix, normalize, improved, add_self_loops),
            bool(normalize))
        self.shift_scale: Any = shift_scale  # It becomes a tensor.
        self._initial_scale = float(shift_scale)
        self._dtype = torch.get_default_dtype()
        self.register_parameter('bias', None)
        self.register_state_dict_post_hook(state.save_options)
        self.register_load_state_dict_pre_hook(state.load_options)

    def register_shift(self, name: str, value: float | Tensor = 0.0,
                       train: bool = True,
                       num_nodes: int | None = None) -> None:
        """Creates the shift. Every layer calls this once.

        Args:
            name: :obj:`"alpha"`, or :obj:`"beta"` for a shift on each node.
            value: The initial value.
            train: If :obj:`False`, the shift stays fixed.
            num_nodes: The number of values of :obj:`"beta"`.
        """
        if name not in ('alpha', 'beta'):
            raise ValueError(f"The shift is 'alpha' or 'beta' (got {name!r})")
        count = 1 if num_nodes is None else check_count('num_nodes', num_nodes)
        self._raw_name, self._per_node = f'raw_{name}', num_nodes is not None
        self._initial_shift = checked_shift(name, value, count).tolist()
        raw = state.empty_filter([count])
        if train:
            self.register_parameter(self._raw_name, Parameter(raw))
        else:
            self.register_buffer(self._raw_name, raw)
        self.set_shift(self._initial_shift)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters, the shift included."""
        check_parts(self)
        super().reset_parameters()
        self._source.holder.recent.clear()
        self.shift_scale = self._initial_scale
        self.set_shift(self._initial_shift)
        for module in (self.matrix, *linears(self)):
            reset(module)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Adj,
                edge_weight: OptTensor = None) -> Tensor:
        P = self.operator(x, edge_index, edge_weight)
        return self.convolve(P.shifted(self.shift(x)), x)

    def forward_precomputed(self, powers: Powers, rows: Rows = None) -> Tensor:
        r"""Returns rows of the layer's output on the whole graph, without
        the graph.

        All parameters get their gradients, the shift too. It raises where the
        powers cannot give that output: for a shift on each node above the
        first order, for a hook or a replaced step, and where the shifted
        powers would cancel to less than three digits.

        Args:
            powers: The
                :class:`~torch_geometric_tgcn.transforms.Powers` of the graph,
                with this layer's matrix and at least its order. With
                :obj:`normalize=False`, any matrix serves. They may be on
                another device than the layer.
            rows: Node ids, a mask or a slice. The default is every node.
        """
        return precomputed_output(self, powers, rows)

    def coefficients(self) -> OptTensor:
        r"""The :math:`\theta_k`, of the shape :math:`(K + 1)`, or
        :math:`(K + 1, F_{out})` for a filter on each channel.

        With :obj:`None`, each of :obj:`lins` counts once, or else only the
        highest power does.
        """
        return None

    def operator(self, x: Tensor, graph: Adj,
                 edge_weight: OptTensor) -> AnyOperator:
        """Returns P on this graph, on the route that the call allows."""
        edges, weight = edges_for(x, self.node_dim, graph, edge_weight)
        if self.gcnconv_loops and self.normalize and self.add_self_loops:
            weight = gcnconv_weights(graph, edges, weight, x, self.node_dim,
                                     2.0 if self.improved else 1.0)
        if torch.jit.is_scripting():
            return self._scripted_operator(x, edges, weight)
        else:
            inputs = (self.matrix, x, self.node_dim, edges, weight, self.flow)
            if has_kernels(x) and not messages.are_wanted(self):
                return row_operator(*inputs, self._source)
            return edge_operator(*inputs, messages.Sender(self, graph, edges))

    def convolve(self, S: AnyOperator, x: Tensor) -> Tensor:
        """Evaluates the layer's formula on the operator ``S``."""
        if torch.jit.is_scripting():
            out = self._scripted_formula(S, x)
        else:
            formula = Formula.of(self, x)
            if not formula.lins and is_eager():
                self._source.width = x.size(-1)
            out = formula.apply(S, x)
        return rounded(out, x, self.bias)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        if edge_weight is None:
            return x_j
        return along_nodes(edge_weight, x_j, self.node_dim) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        assert isinstance(adj_t, Tensor)
        rows = x.movedim(self.node_dim, 0)
        out = torch.sparse.mm(adj_t, rows.flatten(1))
        return out.view_as(rows).movedim(0, self.node_dim)

    def shift(self, x: Tensor, n_id: OptTensor = None,
              degree: OptTensor = None) -> Tensor:
        """The shift, shaped to multiply ``x``, whose rows have these ids and
        degrees.
        """
        if hasattr(self, 'raw_alpha'):
            return scaled(self.shift_scale, self.raw_alpha)
        else:  # TorchScript compiles only the branch that applies.
            raw = select_nodes(self.raw_beta, x.size(self.node_dim), n_id)
            return along_nodes(scaled(self.shift_scale, raw), x, self.node_dim)

    def set_shift(self, value: Any) -> None:
        """Writes ``alpha`` or ``beta``: one value, or one for each node."""
        raw = getattr(self, self._raw_name)
        shift = checked_shift(self._raw_name[4:], value, raw.numel())
        with torch.no_grad():
            raw.copy_(shift.to(raw.dtype) / self.shift_scale)

    @property
    def alpha(self) -> Tensor:
        """The scalar shift of the formula. Read-only."""
        return read_only(scaled(self.shift_scale, self.raw_alpha).squeeze(0),
                         options.USE_SET_SHIFT)

    @property
    def beta(self) -> Tensor:
        """The formula's shift for each node. Read-only."""
        return read_only(scaled(self.shift_scale, self.raw_beta),
                         options.USE_SET_SHIFT)

    def __setattr__(self, name: str, value: Any) -> None:
        if not options.assign(self, name, value):
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return options.describe(self)
