import torch
from torch import Tensor
from torch_geometric import typing
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..matrices.checks import check_indices
from ..matrices.formats import to_edges
from ..matrices.writer import (
    holds_matrix,
    other_edge_attributes,
    pad_edge_attribute,
)

SEEDS_OF_LINKS = ('edge_label_index', 'src_index', 'dst_pos_index',
                  'dst_neg_index')


class RescaleSampled(BaseTransform):
    r"""Makes a sampled batch an unbiased estimate of :math:`\mathbf{P}`.

    It is the :obj:`transform` of a
    :class:`~torch_geometric.loader.NeighborLoader`, over a graph that a matrix
    transform has been applied to. It restores the diagonal, and multiplies
    each other entry by the number of entries in its row over the number that
    was drawn.

    The weights may be edited after the matrix transform, and the edges may
    not. The loader has to draw uniformly, and keep its default
    :obj:`subgraph_type`. pyg-lib draws so, and torch-sparse 0.6.18 only with
    :obj:`replace=True`. A batch that shows otherwise is refused.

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

        num_nodes = data.diagonal.size(0)
        _, given = to_edges(data.edge_index, data.edge_weight, num_nodes)
        assert given is not None
        check_indices(data.edge_index, num_nodes)
        target = data.edge_index[1]
        # A seed that is listed twice has two rows, and one id.
        ids = data.n_id[data.edge_index] if 'n_id' in data else data.edge_index
        is_loop = ids[0] == ids[1]
        num_drawn = target.bincount(minlength=num_nodes)
        num_loops = target[is_loop].bincount(minlength=num_nodes)
        if 'input_id' in data:  # A loader drew it.
            _check_directions(data, ids[1])
            _check_draws(data, num_drawn)

        # Both counts include self loops, since a loop takes up a draw. Counts
        # without them would be biased where only the loop is drawn.
        scale = data.num_entries.to(given.dtype) / num_drawn.clamp(min=1)
        weight = given * scale[target]
        # The diagonal is known, but for what was edited since it was written.
        nodes = target[is_loop]
        share = data.diagonal / num_loops.clamp(min=1)
        loop_weight = share[nodes]
        if 'loop_weight' in data:
            loop_weight = loop_weight + scale[nodes] * (
                given[is_loop] - data.loop_weight[nodes])
            data.loop_weight = share
        weight[is_loop] = loop_weight.to(weight.dtype)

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


def _check_directions(data: Data, target: Tensor) -> None:
    """A reversed edge has the id and the weight of the one drawn."""
    if 'e_id' not in data:
        return
    e_id, order = data.e_id.sort()
    if ((e_id.diff() == 0) & (e_id[1:] >= 0)
            & (target[order].diff() != 0)).any():
        raise ValueError("The batch holds reversed edges that were not drawn,"
                         " so it cannot be rescaled. Drop the loader's "
                         "'subgraph_type'")


def _check_draws(data: Data, num_drawn: Tensor) -> None:
    """In one hop, each row gives as many entries, or else all that it has."""
    source, target = data.edge_index
    # A loader numbers the seeds first, and then the new nodes of each hop.
    seeds = [data[key] for key in SEEDS_OF_LINKS if key in data]
    start, end = 0, data.get('batch_size') or max(
        (int(index.max()) + 1 for index in seeds), default=0)
    if len(num_drawn) > end and not (source == len(num_drawn) - 1).any():
        raise ValueError(
            "The batch holds a neighbour that no edge leads from. pyg-lib 0.4 "
            "misnumbers the edges when a seed is listed twice: list each "
            "once, or give the loader 'disjoint=True'")
    while start < end:
        drawn, entries = num_drawn[start:end], data.num_entries[start:end]
        count = int(drawn.max())
        if count == 0:
            return
        if not torch.equal(drawn, count * (entries > 0)):  # With replacement.
            if not torch.equal(drawn, entries.clamp(max=count)):
                raise ValueError(
                    "The batch is no uniform draw from the rows that the "
                    "matrix transform counted, so it cannot be rescaled. "
                    "Apply that transform after any change to the edges, and "
                    "drop the loader's 'subgraph_type' and 'time_attr'")
            if not typing.WITH_PYG_LIB and (drawn < entries).any():
                raise ValueError(
                    "Without replacement, torch-sparse draws a row's last "
                    "entries too rarely. Give the loader 'replace=True', or "
                    "install pyg-lib. If it draws all neighbours, apply the "
                    "matrix transform after any change to the edges")
        start, end = end, int(source[target < end].max()) + 1
