"""The layer that stands in for ``GCNConv``, and the conversion of one."""
import copy
from itertools import chain
from typing import Any

import torch
from torch.nn import Parameter
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GCNConv, Linear, SumAggregation

from ...compat import has_any_hooks, patched_methods
from ..linear import make_linear
from .base import TaylorLayer

GCN_PARTS = {'': GCNConv, 'lin': Linear, 'aggr_module': SumAggregation}


class TaylorConv(TaylorLayer):
    r"""The Type-1 layer of "From Spectrum Wavelet to Vertex Propagation:
    Graph Convolutional Networks Based on Taylor Approximation" (Eq. 20):

    .. math::
        \mathbf{X}' = (\mathbf{P} + \alpha \mathbf{I}) \mathbf{X}
        \mathbf{\Theta} + \mathbf{b}

    It takes the arguments of :class:`~torch_geometric.nn.conv.GCNConv`, and
    equals it at :math:`\alpha = 0`. :class:`TaylorLayer` describes
    :obj:`improved`, :obj:`cached`, :obj:`add_self_loops` and :obj:`normalize`.

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        out_channels: The size of each output.
        bias: If :obj:`False`, the layer has no bias.
        alpha: The initial :math:`\alpha`.
        train_alpha: If :obj:`False`, :math:`\alpha` stays fixed.
        **kwargs: The options of :class:`TaylorLayer`.

    Shapes:
        - **input:** features :math:`(*, N, F_{in})`, edges :math:`(2, E)` or
          a sparse matrix :math:`(N, N)`, weights :math:`(E)` *(optional)*
        - **output:** features :math:`(*, N, F_{out})`
    """
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        alpha: float = 0.0,
        train_alpha: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, improved=improved, cached=cached,
                         add_self_loops=add_self_loops, normalize=normalize,
                         **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.register_shift('alpha', alpha, train_alpha)
        self.reset_parameters()

    @classmethod
    def from_gcn(cls, conv: GCNConv, **kwargs: Any) -> 'TaylorConv':
        """Returns a layer with a copy of the weights, and the same outputs.

        Unlike a new layer, it keeps how ``GCNConv`` treats existing self
        loops and ``improved``, and so does its checkpoint. It never serves a
        cached graph in place of the one that it is called with.

        Args:
            conv: The layer to convert.
            **kwargs: :obj:`train_alpha` and :obj:`shift_scale`. By default,
                ``alpha`` is frozen if the weight of :obj:`conv` is.
        """
        return _converted(cls, conv, False, **kwargs)


def convert_gcn(model: torch.nn.Module, **kwargs: Any) -> torch.nn.Module:
    """Replaces every :class:`~torch_geometric.nn.conv.GCNConv` in a model.

    It changes the model in place and returns it, with the same outputs. The
    weights stay the same objects. Make a new optimizer to train ``alpha``
    too, which is frozen where the layer's weight is. If one layer cannot be
    converted, it raises and changes nothing.

    A new layer uses the graph that it is called with, even where
    ``cached=True`` made the old one serve an earlier graph.

    Args:
        model: Any module. A lone ``GCNConv`` gives a new layer.
        **kwargs: As for :meth:`TaylorConv.from_gcn`.
    """
    converted = {module: _converted(TaylorConv, module, True, **kwargs)
                 for module in model.modules() if isinstance(module, GCNConv)}
    if not converted:
        raise ValueError(f"'{type(model).__name__}' holds no 'GCNConv' to "
                         f"convert")
    for path, module in list(model.named_modules(remove_duplicate=False)):
        if path and module in converted:
            model.set_submodule(path, converted[module])
    return converted.get(model, model)


def _converted(cls: type[TaylorConv], conv: GCNConv, share: bool,
               **kwargs: Any) -> TaylorConv:
    """With ``share``, the new layer holds the very weights of ``conv``."""
    _check_convertible(conv, kwargs)
    weight = conv.lin.weight
    improved = bool(conv.improved and conv.add_self_loops)
    with torch.random.fork_rng(devices=[]), torch.device('cpu'):
        layer = cls(-1 if is_lazy(weight) else weight.size(1),
                    conv.lin.out_channels, improved, conv.cached,
                    conv.add_self_loops, conv.normalize, conv.bias is not None,
                    aggr=conv.aggr, flow=conv.flow, node_dim=conv.node_dim,
                    decomposed_layers=conv.decomposed_layers, **kwargs)
    layer.to(weight.device, weight.dtype)
    layer.lin.weight = weight if share else copy.deepcopy(weight)
    layer.bias = conv.bias if share else copy.deepcopy(conv.bias)
    if 'train_alpha' not in kwargs:
        # It stays a parameter, so that unfreezing the model reaches it too.
        layer.raw_alpha.requires_grad_(weight.requires_grad)
    layer.improved, layer.gcnconv_loops = conv.improved, True
    return layer.train(conv.training)


def _check_convertible(conv: GCNConv, options: dict[str, Any]) -> None:
    unknown = sorted(set(options) - {'train_alpha', 'shift_scale'})
    if unknown:
        raise ValueError(f"{unknown} would change the outputs. Only "
                         f"'train_alpha' and 'shift_scale' can be set")
    for path, plain in GCN_PARTS.items():
        part = conv.get_submodule(path)
        name = f"The layer's '{path}'" if path else 'The layer'
        if type(part) is not plain:
            raise TypeError(
                f"{name} is a '{type(part).__name__}', and only PyG's plain "
                f"'{plain.__name__}' can be converted. Build a 'TaylorConv' "
                f"and load the weights with 'strict=False'")
        if has_any_hooks(part):
            raise ValueError(f"{name} has hooks, which would be lost. Remove "
                             f"them, and register them on the new layer")
        if methods := patched_methods(part):
            raise ValueError(f"{name} has {methods} set on the instance, "
                             f"which would be lost. Delete them first")
    if conv.explain:
        raise ValueError("The layer is being explained, and its edge mask "
                         "would be lost. Call 'clear_masks' first")
    held = dict(chain(conv.named_modules(), conv.named_parameters(),
                      conv.named_buffers()))
    if added := sorted(held.keys() - {*GCN_PARTS, 'lin.weight', 'bias'}):
        raise ValueError(f"The layer also holds {added}, which would be lost. "
                         f"Remove them first")
