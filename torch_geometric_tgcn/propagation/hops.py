"""Makes PyG count more than one hop for a layer."""
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing


class HopMarker(MessagePassing):
    """Stands for one further hop of its parent, and is never called.

    PyG's explainers and ``get_num_hops`` count ``MessagePassing`` modules.
    """
    # propagate_type: (x: Tensor)

    def forward(self, x: Tensor) -> Tensor:
        return x


def hop_markers(num_hops: int, flow: str) -> torch.nn.ModuleList | None:
    if num_hops <= 1:
        return None
    return torch.nn.ModuleList(
        HopMarker(flow=flow) for _ in range(num_hops - 1))
