import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..matrices.writer import (
    holds_matrix,
    other_edge_attributes,
    pad_edge_attribute,
)


class RescaleSampled(BaseTransform):
    r"""Makes a sampled batch an unbiased estimate of :math:`\mathbf{P}`.

    It is the :obj:`transform` of a
    :class:`~torch_geometric.loader.NeighborLoader`, over a graph that a matrix
    transform has been applied to. It restores the diagonal, and multiplies
    each other entry by the number of entries in its row over the number that
    was drawn.

    The matrix transform has to be the last change to the graph. The loader has
    to draw uniformly, and keep its default :obj:`subgraph_type`. pyg-lib draws
    so, and torch-sparse 0.6.18 only with :obj:`replace=True`.

    Missing self loops are appended. Their :obj:`e_id` is -1, and they get a 0
    in each edge attribute that has "edge" in its name.
    :obj:`num_sampled_edges` is dropped, as trimming by it would cut them off.
    """
    def forward(self, data: Data) -> Data:
        if (not isinstance(data, Data) or not holds_matrix(data)
                or data.edge_index is None or data.edge_weight is None):
            raise ValueError(
                "RescaleSampled needs 'edge_index', 'edge_weight', 'diagonal'"
                " and 'num_entries'. Apply a matrix transform, such as "
                "'GCNMatrix()', as the last step on the whole graph")

        source, target = data.edge_index
        num_nodes = data.diagonal.size(0)
        # A seed that is listed twice has two rows, and one id.
        is_loop = (data.n_id[source] == data.n_id[target]
                   if 'n_id' in data else source == target)
        num_drawn = target.bincount(minlength=num_nodes)
        num_loops = target[is_loop].bincount(minlength=num_nodes)

        # Both counts include self loops, since a loop takes up a draw. Counts
        # without them would be biased where only the loop is drawn.
        scale = data.num_entries.to(data.edge_weight.dtype) / num_drawn.clamp(
            min=1)
        weight = torch.where(is_loop,
                             (data.diagonal / num_loops.clamp(min=1))[target],
                             data.edge_weight * scale[target])

        lacks_loop = (num_loops == 0) & (data.diagonal != 0)
        loops = lacks_loop.nonzero().flatten()
        data.num_sampled_edges = None
        # Any attribute may be as long as a batch's edges, so the name decides.
        for key in other_edge_attributes(data):
            if 'edge' in key and key != 'edge_label_time':
                data[key] = pad_edge_attribute(data, key, len(loops))
        if 'e_id' in data:
            data.e_id = pad_edge_attribute(data, 'e_id', len(loops), fill=-1)
        data.edge_index = torch.cat([data.edge_index, loops.expand(2, -1)], 1)
        data.edge_weight = torch.cat([weight, data.diagonal[loops]])
        data.num_entries = num_drawn + lacks_loop
        return data
