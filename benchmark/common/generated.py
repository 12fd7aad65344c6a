"""Random graphs with skewed degrees."""
import torch
from torch import Tensor
from torch_geometric.utils import to_undirected


def skewed_graph(num_nodes: int, num_edges: int, seed: int = 0) -> Tensor:
    """An undirected graph with about ``num_edges`` edge columns.

    One end of each edge is uniform, and the other follows a power law. Node
    numbers carry no locality, which is the hard case for a sparse product.
    """
    generator = torch.Generator().manual_seed(seed)
    rank = torch.rand(num_edges // 2, generator=generator).pow_(3)
    popular = torch.randperm(num_nodes, generator=generator)[
        rank.mul_(num_nodes - 1).long()]
    uniform = torch.randint(num_nodes, rank.shape, generator=generator)
    edges = torch.stack([popular, uniform])[:, popular != uniform]
    return to_undirected(edges, num_nodes=num_nodes)
