"""Exact inference, layer by layer, with the weights on one batch at a time.

Sampling a batch's neighbours would read each row of the features once for
every edge, which is all that a sparse product does. So the product runs where
the features are, and only node-wise steps run in batches.
"""
import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric import nn, transforms
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.typing import OptTensor
from tqdm import tqdm

from ...backends.csr import csr_tensor
from ...matrices.degree import graph_degrees
from ...matrices.writer import graph_of, refuse_second_normalisation
from ...signals import check_signal
from ...transforms import RescaleSampled
from ..conv import TaylorLayer
from ..conv.formula import rounded

Device: TypeAlias = torch.device | str

BATCH_SIZE = 2**14


@dataclass
class Batches:
    """Runs node-wise functions on ``device``, for tensors kept elsewhere."""
    size: int
    device: Device

    def apply(self, function: Callable[..., Tensor],
              *inputs: Tensor) -> Tensor:
        for start in range(0, max(len(inputs[0]), 1), self.size):
            rows = slice(start, start + self.size)
            part = function(*(_rows(x, rows).to(self.device) for x in inputs))
            if start == 0:
                out = part.new_empty(len(inputs[0]), *part.shape[1:],
                                     device=inputs[0].device)
            out[rows] = part
        return out


@torch.no_grad()
def layer_by_layer(model: BasicGNN, loader: NodeLoader | Data,
                   device: Device | None, embedding_device: Device,
                   progress_bar: bool) -> Tensor:
    data, size = read_loader(model, loader, embedding_device)
    batches = Batches(size, device or model.convs[0]._raw_shift().device)

    x, xs = data.x, []
    for i in tqdm(range(model.num_layers), 'Inference',
                  disable=not progress_bar):
        x = convolve(model.convs[i], x, data, batches)
        if i < model.num_layers - 1 or model.jk_mode is not None:
            x = _activate(model, model.norms[i], x, data.batch, batches)
            if hasattr(model, 'jk'):
                xs.append(x)
    if hasattr(model, 'jk'):
        return batches.apply(lambda *parts: model.lin(model.jk(parts)), *xs)
    return batches.apply(model.lin, x) if hasattr(model, 'lin') else x


def read_loader(model: torch.nn.Module, loader: NodeLoader | Data,
                device: Device) -> tuple[Data, int]:
    if model.training:
        raise RuntimeError("Inference needs the model in evaluation mode. "
                           "Call 'model.eval()' first")
    source, size = loader, BATCH_SIZE
    if isinstance(loader, NodeLoader):
        source, size = loader.data, loader.batch_size or BATCH_SIZE
        steps = getattr(loader.transform, 'transforms', [loader.transform])
        if not all(map(_is_neutral, steps)):
            raise ValueError(
                f"Inference samples no batches, so it would skip the loader's"
                f" transform {loader.transform}. Apply that to the whole "
                f"graph, and pass the graph")
    if not isinstance(source, Data):
        raise TypeError(f"Inference takes a 'Data' object, or a loader of its"
                        f" nodes (got '{type(source).__name__}')")
    refuse_second_normalisation(model, source, 'inference')
    graph, edge_weight = graph_of(source, 'Inference')
    check_signal(source.x, node_dim=0)
    data = Data(graph=graph, edge_weight=edge_weight, **{
        key: source[key] for key in ('x', 'degree', 'n_id', 'batch')
        if key in source})
    if data.x.layout != torch.strided:
        data.x = data.x.to_sparse_csr()
    return data.to(device), size


def _is_neutral(transform: object) -> bool:
    """Whether a loader's transform leaves whole rows of the matrix alone."""
    if isinstance(transform, transforms.ToSparseTensor):
        return transform.attr == 'edge_weight'
    return transform is None or isinstance(
        transform, RescaleSampled | transforms.ToDevice)


def convolve(conv: TaylorLayer, x: Tensor, data: Data,
             batches: Batches) -> Tensor:
    graph = (data.graph, data.edge_weight)
    local = (conv if conv._raw_shift().device == x.device else
             copy.deepcopy(conv).to(x.device))
    inputs, accepted = {}, signature(conv.forward).parameters
    if 'n_id' in accepted:
        inputs['n_id'] = data.get('n_id')
    elif 'degree' in accepted and not conv.normalize:
        if 'degree' not in data:
            raise ValueError("With 'normalize=False', the layers need "
                             "'data.degree'. The matrix transforms store it")
        inputs['degree'] = data.degree
    if not conv._is_its_formula():  # Only its own call is exact.
        return local(x, *graph, **inputs)

    P = local.operator(x, *graph)
    if 'degree' in accepted:
        degree = (graph_degrees(x, 0, *graph, conv.flow) if conv.normalize
                  else data.degree)
        shift = batches.apply(lambda x, d: conv.shift(x, degree=d), x, degree)
    else:
        shift = local.shift(x, **inputs)
    formula = conv._formula(x, lambda lin: partial(batches.apply, lin))
    formula.bias = local.bias
    return rounded(formula.horner(P.shifted(shift), x), x, local.bias)


def _activate(model: BasicGNN, norm: torch.nn.Module, x: Tensor,
              batch: OptTensor, batches: Batches) -> Tensor:
    def activate(x: Tensor, *batch: Tensor) -> Tensor:
        if model.act is None:
            return norm(x, *batch)
        if model.act_first:
            return norm(model.act(x), *batch)
        return model.act(norm(x, *batch))

    if not is_node_wise(norm):
        batches = Batches(max(len(x), 1), batches.device)
    if model.supports_norm_batch and batch is not None:
        return batches.apply(activate, x, batch)
    return batches.apply(activate, x)


def is_node_wise(norm: torch.nn.Module) -> bool:
    """False for a norm that takes statistics over the nodes."""
    if isinstance(norm, nn.BatchNorm):
        norm = norm.module
    if isinstance(norm, torch.nn.BatchNorm1d | torch.nn.SyncBatchNorm):
        return norm.track_running_stats
    if isinstance(norm, nn.LayerNorm):
        return norm.mode == 'node'
    return isinstance(norm, torch.nn.Identity | torch.nn.LayerNorm)


def _rows(x: Tensor, rows: slice) -> Tensor:
    if x.layout == torch.strided:
        return x[rows]
    rowptr = x.crow_indices()[rows.start:rows.stop + 1]
    stored = slice(int(rowptr[0]), int(rowptr[-1]))
    return csr_tensor(rowptr - stored.start, x.col_indices()[stored],
                      x.values()[stored], (len(rowptr) - 1, x.size(1)))
