import inspect
from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.typing import Adj, OptTensor

from ...matrices.checks import check_count
from ...signals import check_signal
from ..conv import TaylorConv, TaylorLayer, TaylorProp
from ..dropout import Dropout
from .base import TaylorModel
from .inference import Device, layer_by_layer
from .trimming import Trimmed, can_trim, count_seeds, first_rows


class TaylorGCN(TaylorModel, BasicGNN):
    r"""A stack of Taylor layers that returns logits (Eq. 35 and 36).

    Args:
        in_channels: The size of each input, or :obj:`-1` to take it from the
            first call.
        hidden_channels: The size of each hidden layer.
        num_layers: The number of layers.
        out_channels: The size of each output. The default is
            :obj:`hidden_channels`.
        conv: The class of the layers.
        input_dropout: The dropout probability of the input. On sparse
            features, it draws for the stored values alone.
        **kwargs: The arguments of :class:`~torch_geometric.nn.models.GCN`,
            such as :obj:`dropout`, :obj:`norm` and :obj:`jk`, and those of
            :obj:`conv`, such as :obj:`matrix`, :obj:`K` and :obj:`num_nodes`.

    Attributes:
        num_hops (int): How many hops a sampler has to supply.
    """
    __jit_unused_properties__ = ['num_hops']  # noqa: RUF012

    supports_edge_weight: Final[bool] = True
    supports_edge_attr: Final[bool] = False
    supports_norm_batch: Final[bool]  # type: ignore[misc]
    takes_n_id: Final[bool]
    takes_degree: Final[bool]

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        conv: Callable[..., TaylorLayer] = TaylorConv,
        input_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if check_count('num_layers', num_layers) == 0:
            raise ValueError("'num_layers' must be at least 1")
        if not 0 <= input_dropout <= 1:
            raise ValueError(f"'input_dropout' must lie between 0 and 1 (got "
                             f"{input_dropout})")
        if not callable(conv) or conv is TaylorProp or isinstance(
                conv, torch.nn.Module):
            raise ValueError(f"'conv' must be the class of a layer with "
                             f"feature weights, such as 'TaylorConv' (got "
                             f"{conv!r})")
        super().__init__(in_channels, hidden_channels, num_layers,
                         out_channels, conv=conv, **kwargs)
        self.input_dropout = Dropout(input_dropout)
        self.dropout = Dropout(kwargs.get('dropout', 0.0))
        accepted = inspect.signature(self.convs[0].forward).parameters
        self.takes_n_id = 'n_id' in accepted
        self.takes_degree = 'degree' in accepted

    @property
    def num_hops(self) -> int:
        return sum(layer.num_hops for layer in self.convs)

    def init_conv(self, in_channels: int, out_channels: int,
                  conv: Callable[..., TaylorLayer],
                  **kwargs: Any) -> TaylorLayer:
        layer = conv(in_channels, out_channels, **kwargs)
        if not isinstance(layer, TaylorLayer):
            raise ValueError(f"'conv' must build a Taylor layer, such as "
                             f"'TaylorConv' (got '{type(layer).__name__}')")
        return layer

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
        num_sampled_nodes_per_hop: list[int] | None = None,
        num_sampled_edges_per_hop: list[int] | None = None,
        n_id: OptTensor = None,
        degree: OptTensor = None,
    ) -> Tensor:
        r"""Takes the arguments of :class:`~torch_geometric.nn.models.GCN`.

        :obj:`n_id` and :obj:`degree` go to the layers that use them.

        With :obj:`num_sampled_nodes_per_hop`, it returns the rows of the seed
        nodes alone, and each layer skips the nodes that those do not need.
        The rows equal those of a call without it. Only the first count is
        read, as the edges tell the rest, so ``[batch.batch_size]`` serves too.
        The seeds have to be the first rows.
        """
        if isinstance(edge_attr, Tensor):
            raise ValueError("'edge_attr' would be ignored. Pass one value "
                             "for each edge as 'edge_weight'")
        dim, num_seeds = self.convs[0].node_dim, -1
        rows = torch.jit.annotate(list[int], [])  # Empty unless trimmed.
        if isinstance(x, Tensor):  # `to_hetero` passes placeholders.
            check_signal(x, -2)
            if num_sampled_nodes_per_hop is not None:
                num_seeds = count_seeds(num_sampled_nodes_per_hop, x.size(dim))
        if not torch.jit.is_scripting():
            if num_seeds >= 0 and can_trim(self, x):
                trimmed = Trimmed(self, num_seeds, x, edge_index, edge_weight,
                                  n_id, degree)
                rows = trimmed.rows

        x = self.input_dropout(x)
        xs: list[Tensor] = []
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms)):  # noqa: B905
            if i > 0 and len(rows) > 0:
                if not torch.jit.is_scripting():
                    x = trimmed.convolve(i, x)
            elif self.takes_n_id:
                x = conv(x, edge_index, edge_weight, n_id=n_id)
            elif self.takes_degree:
                x = conv(x, edge_index, edge_weight, degree=degree)
            else:
                x = conv(x, edge_index, edge_weight)
            if len(rows) > 0:
                x = first_rows(x, dim, rows[i])

            if i < self.num_layers - 1 or self.jk_mode is not None:
                if self.act is not None and self.act_first:
                    x = self.act(x)
                if self.supports_norm_batch:
                    x = norm(x, batch, batch_size)
                else:
                    x = norm(x)
                if self.act is not None and not self.act_first:
                    x = self.act(x)
                x = self.dropout(x)
                if hasattr(self, 'jk'):
                    xs.append(first_rows(x, dim, num_seeds))

        x = first_rows(x, dim, num_seeds)
        x = self.jk(xs) if hasattr(self, 'jk') else x
        return self.lin(x) if hasattr(self, 'lin') else x

    def inference(
        self,
        loader: NodeLoader | Data,
        device: Device | None = None,
        embedding_device: Device = 'cpu',
        progress_bar: bool = False,
        cache: bool = False,
    ) -> Tensor:
        r"""Returns the exact output of every node, layer by layer.

        The weights see one batch of rows at a time, on :obj:`device`. The
        sparse products run on :obj:`embedding_device`, which holds the graph
        and three matrices of node features, whatever the order and depth.
        Jumping knowledge keeps one more for each layer, and a norm that takes
        statistics over the nodes sees all rows at once.

        Args:
            loader: A loader such as
                :class:`~torch_geometric.loader.NeighborLoader`, which gives
                only its graph and its batch size, so :obj:`input_nodes`
                selects no rows. Or the graph itself. Its :obj:`edge_weight`
                and :obj:`degree` are used.
            device: The model's device. The default finds it.
            embedding_device: Where the features of all nodes are kept.
            progress_bar: If :obj:`True`, shows the layers' progress.
            cache: Accepted as in PyG. There are no samples to keep.
        """
        return layer_by_layer(self, loader, device, embedding_device,
                              progress_bar)
