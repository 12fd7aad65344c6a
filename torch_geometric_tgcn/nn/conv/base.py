import weakref
from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch_geometric.nn import SumAggregation
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from ... import compat
from ...graph.cache import GraphCache
from ...graph.handles import new_handle
from ...graph.operators import Operator
from ...graph.pagerank import solver_steps
from ...matrices import (
    AdjacencyMatrix,
    GCNMatrix,
    RepresentingMatrix,
    prepare,
    resolve_matrix,
    sparse_part,
)
from ...matrices.checks import check_count
from ...matrices.entries import read_edges
from ...matrices.formats import check_device
from ...matrices.prepare import GraphOptions
from ...matrices.resolver import with_loops
from ...powers import Powers, Rows
from ...signals import (
    along_nodes,
    check_signal,
    precisely,
    widen,
    working_dtype,
)
from ..computed import read_only
from ..linear import bare_weight
from .formula import Formula, Weights, check_order, is_linear, rounded
from .messages import FurtherHops, MessageSum, Sender
from .precomputed import check_powers, shifted_powers
from .scripted import AnyOperator, Scriptable
from .shift import (
    checked_scale,
    checked_shift,
    empty_filter,
    scaled,
    select_nodes,
)

# It is in the metadata of a `state_dict`. Version 1 has none, and does not
# tell a converted layer from a plain one.
VERSION_KEY, VERSION = 'taylor_layer_version', 2
RULE_KEY = 'gcnconv_rule'

FORMULA_STEPS = ('forward', 'operator', 'shift', 'convolve')
MESSAGE_STEPS = ('message', 'aggregate', 'update', 'message_and_aggregate')
OUR_MODULES = (f'{__package__}.', 'torch_geometric.nn.conv.message_passing')
USE_SET_SHIFT = ("'alpha' and 'beta' are computed on each read. Call "
                 "'set_shift(value)' to change them")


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
        cached: The matrix is always reused, by the graph's content. If
            :obj:`True`, the layer does not read the same tensors again unless
            their version counters have changed. So it misses a write through
            NumPy, :obj:`.data`, a fused optimizer, or the tensors from which a
            sparse matrix was built. Unlike ``GCNConv``, it sees another graph.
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
        aggr = kwargs.setdefault('aggr', 'add')
        if aggr not in ('add', 'sum') or kwargs.get('aggr_kwargs'):
            raise ValueError(
                f"A matrix product sums its messages, so 'aggr' must be "
                f"'add', with no 'aggr_kwargs' (got {aggr!r}). For a mean, "
                f"use matrix='random_walk'")
        super().__init__(**kwargs)
        self.order = check_count('K', order)
        self.cached = bool(cached)
        self.gcnconv_loops = False
        self._cache = GraphCache()
        # By this, a compiled program reaches the matrix and the cache.
        self._handle = new_handle(weakref.ref(self))
        self._choose_matrix(
            resolve_matrix(matrix, normalize, improved, add_self_loops),
            bool(normalize))
        # It becomes a tensor but no buffer, as Opacus refuses those and DDP
        # overwrites them.
        self.shift_scale: Any = shift_scale
        self._initial_scale = float(shift_scale)
        self._dtype = torch.get_default_dtype()
        self.register_parameter('bias', None)
        self.register_state_dict_post_hook(TaylorLayer._save_options)
        self.register_load_state_dict_pre_hook(TaylorLayer._load_options)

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
        raw = empty_filter([count])
        if train:
            self.register_parameter(self._raw_name, Parameter(raw))
        else:
            self.register_buffer(self._raw_name, raw)
        self.set_shift(self._initial_shift)

    def reset_parameters(self) -> None:
        """Resets all learnable parameters, the shift included."""
        self._check_parts()
        super().reset_parameters()
        self._cache.clear()
        self.shift_scale = self._initial_scale
        self.set_shift(self._initial_shift)
        for module in (self.matrix, *self._linears()):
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
        self._check_precomputable()
        check_powers(powers, self.order,
                     self.matrix if self.normalize else None, self.flow,
                     getattr(self, 'num_nodes', None), self._input_width())
        n_id, lins = powers.node_ids(rows), self._linears()
        device, dtype = self._raw_shift().device, self._raw_shift().dtype
        if lins:
            dtype = next(lins[0].parameters()).dtype
        elif dtype == torch.float32 and self._dtype.itemsize == 2:
            dtype = self._dtype
        stack = powers.select(n_id, self.order).to(device)
        x = stack[0].to(dtype)

        formula = self._formula(x, lambda lin: lambda h: lin(h.to(dtype)))
        shift = self.shift(x, n_id.to(device), powers.degree[n_id].to(device))
        out = formula.combine(
            shifted_powers(stack, shift.to(stack.dtype), formula.theta))
        return rounded(out, x, self.bias)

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
        check_signal(x, self.node_dim)
        fill_value: float | None = None
        if self.gcnconv_loops and self.normalize and self.add_self_loops:
            fill_value = 2.0 if self.improved else 1.0
        if torch.jit.is_scripting():
            edges, weight = read_edges(graph, edge_weight,
                                       x.size(self.node_dim), working_dtype(x),
                                       fill_value)
            return self._scripted_operator(x, edges, weight)
        else:
            return self._operator(x, graph, edge_weight, fill_value)

    def _operator(self, x: Tensor, graph: Adj, edge_weight: OptTensor,
                  fill_value: float | None) -> Operator:
        num_nodes, dtype = x.size(self.node_dim), working_dtype(x)
        if compat.is_eager() and not (x.is_meta or self._needs_propagate()):
            options = GraphOptions(num_nodes, dtype, self.flow, fill_value)
            return prepare.sparse_operator(self.matrix, x, self.node_dim,
                                           graph, edge_weight, options,
                                           self._cache, self.cached)

        edges, weight = read_edges(graph, edge_weight, num_nodes, dtype,
                                   fill_value)
        check_device(x, edges)
        inputs = (self.matrix, x, self.node_dim, edges, weight, self.flow)
        if (compat.is_compiled() and (x.is_cpu or x.is_cuda)
                and not self._needs_propagate()):
            return prepare.compiled_operator(*inputs, self._handle)
        fuses = (compat.has_fused_hooks(self)
                 or self._overrides('message_and_aggregate'))
        return prepare.message_operator(*inputs,
                                        Sender(self, graph, edges, fuses))

    def convolve(self, S: AnyOperator, x: Tensor) -> Tensor:
        """Evaluates the layer's formula on the operator ``S``."""
        if torch.jit.is_scripting():
            return rounded(self._scripted_formula(S, x), x, self.bias)
        else:
            return self._convolve(S, x)

    def _convolve(self, S: Operator, x: Tensor) -> Tensor:
        lin, bias = getattr(self, 'lin', None), self.bias
        if self.order == 1 and lin is not None and self.coefficients() is None:
            weight = bare_weight(lin, x, bias)
            if weight is not None and (out := S.fused_layer(
                    x, weight, bias)) is not None:
                return out
        formula = self._formula(x)
        if not formula.lins and compat.is_eager():
            # GraphMask asks for the width, even of a layer that takes any.
            self.__dict__['_last_width'] = x.size(-1)
        return rounded(formula.apply(S, x), x, bias)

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
        raw = self._raw_shift()
        shift = checked_shift(self._raw_name[4:], value, raw.numel())
        with torch.no_grad():
            raw.copy_(shift.to(raw.dtype) / self.shift_scale)

    @property
    def alpha(self) -> Tensor:
        """The scalar shift of the formula. Read-only."""
        return read_only(scaled(self.shift_scale, self.raw_alpha).squeeze(0),
                         USE_SET_SHIFT)

    @property
    def beta(self) -> Tensor:
        """The formula's shift for each node. Read-only."""
        return read_only(scaled(self.shift_scale, self.raw_beta),
                         USE_SET_SHIFT)

    # The formula #############################################################

    def _raw_shift(self) -> Tensor:
        return getattr(self, self._raw_name)

    def _linears(self) -> list[Any]:
        lin = getattr(self, 'lin', None)
        return list(getattr(self, 'lins', [])) if lin is None else [lin]

    def _formula(self, x: Tensor,
                 wrap: Callable[[Module], Weights] | None = None) -> Formula:
        """The layer's formula for features such as ``x``, with each of its
        linear maps optionally wrapped."""
        theta, lins = self.coefficients(), self._linears()
        if theta is not None:
            check_order(theta, self.order)
            theta = theta.to(x.device, working_dtype(x))
        return Formula(self.order, theta,
                       lins if wrap is None else [wrap(lin) for lin in lins],
                       self.bias)

    def _input_width(self) -> int | None:
        """It is None where any width serves."""
        if lins := self._linears():
            is_unsized = any(map(is_lazy, lins[0].parameters()))
            return None if is_unsized else lins[0].weight.size(1)
        theta = self.coefficients()
        return None if theta is None or theta.dim() == 1 else theta.size(1)

    def _check_parts(self) -> None:
        """Raises unless a subclass's parts state one formula."""
        name, known = type(self).__name__, vars(self)
        if '_raw_name' not in known:
            raise ValueError(f"'{name}' has no shift. Call 'register_shift' "
                             f"before 'reset_parameters'")
        if self._overrides('forward'):
            return
        lins = getattr(self, 'lins', None)
        if lins is not None and (not isinstance(lins, torch.nn.ModuleList)
                                 or len(lins) != self.order + 1
                                 or hasattr(self, 'lin')):
            raise ValueError(f"'{name}' needs either 'lin', or as 'lins' a "
                             f"'ModuleList' of K + 1 = {self.order + 1} maps")
        if not self._linears() and known.get('in_channels') != known.get(
                'out_channels', known.get('in_channels')):
            raise ValueError(f"'{name}' changes the width, but has no weights"
                             f" named 'lin' or 'lins'")
        if hasattr(self, 'theta') and self.coefficients() is None:
            raise ValueError(f"'{name}' would ignore its 'theta'. Return it "
                             f"from the method 'coefficients'")
        if self._per_node and 'n_id' not in signature(self.forward).parameters:
            raise ValueError(f"'{name}' has a shift for each node, but takes "
                             f"no 'n_id'. Derive it from 'NodeTaylorConv' or "
                             f"'TaylorProp'")

    def _check_precomputable(self) -> None:
        if any(p.requires_grad for p in self.matrix.parameters()):
            raise ValueError(f"The matrix {self.matrix} is learnable, so its "
                             f"powers cannot be precomputed. Freeze it")
        if self.gcnconv_loops and self.normalize and self.add_self_loops:
            raise ValueError(
                "A converted 'GCNConv' keeps its own rule for self loops, "
                "which the powers do not follow. Set 'gcnconv_loops = False' "
                "on it. That changes nothing without self loops and "
                "'improved'")
        if not self._is_its_formula():
            raise ValueError(
                f"'{type(self).__name__}' replaces a step of the formula, has "
                f"a hook, or has weights that are not a plain linear map "
                f"without a bias. Precomputed powers would then give another "
                f"output, so call the layer on the graph")

    # Hooks and subclasses ####################################################

    def _overrides(self, *methods: str) -> bool:
        """Whether a subclass or the instance has its own of these methods."""
        for name in methods:
            # Unlike `__module__`, this is not copied by `functools.wraps`.
            home = getattr(getattr(type(self), name), '__globals__', {})
            if name in self.__dict__ or not home.get(
                    '__name__', '').startswith(OUR_MODULES):
                return True
        return False

    def _overrides_messages(self) -> bool:
        return (self._overrides(*MESSAGE_STEPS)
                or compat.has_own_propagate(self)
                or type(self.aggr_module) is not MessageSum)

    def _needs_propagate(self) -> bool:
        """Whether an explainer, a hook or a subclass waits for messages."""
        return compat.is_watched(self) or self._overrides_messages()

    def _overrides_a_step(self) -> bool:
        return self._overrides(*FORMULA_STEPS) or self._overrides_messages()

    def _is_its_formula(self) -> bool:
        """Whether any order of evaluation gives what a call does."""
        return not (self._overrides_a_step() or compat.is_watched(self)
                    or compat.has_call_hooks(self, is_called=False)
                    or not all(map(is_linear, self._linears())))

    # Options #################################################################

    def __setattr__(self, name: str, value: Any) -> None:
        """An option that is assigned later takes effect, or raises."""
        if name in ('alpha', 'beta'):
            raise AttributeError(USE_SET_SHIFT)
        if name == 'shift_scale':
            self.__dict__[name] = checked_scale(value)
        elif name == 'matrix':
            if value is not self.matrix:
                self._choose_matrix(resolve_matrix(value), normalize=True)
        elif name in ('normalize', 'improved', 'add_self_loops'):
            self._set_matrix_option(name, bool(value))
        else:
            self._refuse_fixed(name, value)
            super().__setattr__(name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        if name == 'matrix':  # torch would bypass `__setattr__`.
            setattr(self, name, module)
        else:
            super().add_module(name, module)

    def _refuse_fixed(self, name: str, value: Any) -> None:
        if name in ('K', 'order', 'num_nodes', 'aggr'):
            key = 'order' if name == 'K' else name
            if vars(self).get(key, value) != value:
                raise AttributeError(
                    f"'{name}' is fixed once the layer is built. Build a new "
                    f"layer with it, and load this one's 'state_dict'")
        elif name in ('train_alpha', 'train_beta', 'train_theta'):
            part = name.removeprefix('train_')
            held = f'raw_{part}' if hasattr(self, f'raw_{part}') else part
            tensor = getattr(self, held, None)
            if tensor is not None and tensor.requires_grad != bool(value):
                raise AttributeError(
                    f"'{name}' is an argument of the constructor. To freeze "
                    f"or unfreeze a parameter, call 'requires_grad_' on "
                    f"'{held}'")

    def _choose_matrix(self, matrix: RepresentingMatrix,
                       normalize: bool) -> None:
        """Sets the matrix, and the options of ``GCNConv`` that describe it."""
        for name in ('improved', 'add_self_loops'):
            self.__dict__[name] = any(getattr(module, name, False)
                                      for module in matrix.modules())
        self._install(matrix if normalize else GCNMatrix(add_self_loops=False),
                      normalize)

    def _set_matrix_option(self, name: str, value: bool) -> None:
        wanted = {**vars(self), name: value}
        matrix = self.matrix if self.normalize else self._unused_matrix
        if name != 'normalize' and value != getattr(self, name):
            loops = wanted['add_self_loops']
            matrix = with_loops(matrix, wanted['improved'] and loops, loops)
        if not wanted['normalize'] and matrix.state_dict():
            raise ValueError(f"With 'normalize=False', the layer would lose "
                             f"the parameters of {matrix}. Build a new layer")
        self.__dict__[name] = value
        self._install(matrix, self.normalize)

    def _install(self, matrix: RepresentingMatrix, normalize: bool) -> None:
        """Sets the matrix, and all that follows from it."""
        self.__dict__.pop('_unused_matrix', None)
        if not normalize:
            # It returns with `normalize`, and is no submodule until then.
            self.__dict__['_unused_matrix'], matrix = matrix, AdjacencyMatrix()
        self.__dict__['normalize'] = normalize
        super().__setattr__('matrix', matrix)
        _, self._teleport = sparse_part(matrix)
        aggregation = self.get_submodule('aggr_module')
        if type(aggregation) in (SumAggregation, MessageSum):
            self.aggr_module = MessageSum(self._teleport > 0)
        self.num_hops = self.order * (len(solver_steps(self._teleport, False))
                                      if self._teleport else 1)
        self._further_hops = (FurtherHops(self.num_hops - 1)
                              if self.num_hops > 1 else None)

    def __repr__(self) -> str:
        known = vars(self)
        parts = [str(known[name]) for name in ('in_channels', 'out_channels')
                 if name in known]
        parts += [f'{name}={known[name]}' for name in ('K', 'num_nodes')
                  if known.get(name) is not None]
        if not self.normalize:
            parts.append('normalize=False')
        elif repr(self.matrix) != 'GCNMatrix()':
            parts.append(f'matrix={self.matrix}')
        return f"{type(self).__name__}({', '.join(parts)})"

    # Checkpoints and precision ###############################################

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handle = new_handle(weakref.ref(self))

    def _save_options(self, state: dict[str, Any], prefix: str,
                      metadata: dict[str, Any]) -> None:
        metadata[VERSION_KEY] = VERSION
        state[f'{prefix}shift_scale'] = self.shift_scale
        if self.gcnconv_loops:
            state[prefix + RULE_KEY] = torch.ones_like(self.shift_scale)

    def _load_options(self, state: dict[str, Any], prefix: str,
                      metadata: dict[str, Any], strict: bool,
                      missing: list[str], *_: Any) -> None:
        if f'{prefix}shift_scale' in state:
            scale = state.pop(f'{prefix}shift_scale').detach()
            if not scale.is_meta:
                self.shift_scale = widen(scale).to('cpu', copy=True)
        else:
            missing.append(f'{prefix}shift_scale')
        for name in (self._raw_name, *self.full_precision):
            if prefix + name in state:  # `assign=True` would keep 16 bits.
                state[prefix + name] = widen(state[prefix + name])
        if prefix + RULE_KEY in state or VERSION_KEY in metadata:
            self.gcnconv_loops = bool(state.pop(prefix + RULE_KEY, False))

    def _apply(self, fn: Callable[[Tensor], Tensor],
               recurse: bool = True) -> 'TaylorLayer':
        """Keeps the shift and the coefficients real, and in at least 32 bits.

        In 16, an optimiser's small steps round to nothing, and a polynomial's
        terms no longer cancel.
        """
        self._cache.clear()
        example = fn(torch.empty(0, dtype=self._dtype, device='cpu'))
        self._dtype = example.dtype
        self.shift_scale = self.shift_scale.to(working_dtype(example))
        tensors = [getattr(self, name)
                   for name in (self._raw_name, *self.full_precision)]
        kept = {id(part) for tensor in tensors
                for part in (tensor, tensor.grad if tensor.is_leaf else None)}
        return super()._apply(
            lambda tensor: precisely(fn, tensor)
            if id(tensor) in kept else fn(tensor), recurse)
