"""Reads the model's inputs and one split's labels from a ``Data`` object."""
import copy
import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import Adj

from ..matrices.writer import (
    graph_of,
    holds_matrix,
    refuse_second_normalisation,
)
from ..signals import working_dtype
from .tasks import REGRESSION, Task, choose_task


class Labelled(NamedTuple):
    """Nodes that have a label, and those labels."""
    nodes: Tensor
    y: Tensor

    def select(self, index: Tensor) -> 'Labelled':
        return Labelled(self.nodes[index], self.y[index])


def read_inputs(model: torch.nn.Module, data: Data,
                given: dict[str, Any]) -> tuple[Adj, dict[str, Any]]:
    """The graph, and the model's further arguments."""
    if given.keys() & {'edge_weight', 'edge_attr'}:
        data = copy.copy(data)
        data.edge_attr = None  # The caller has said what the edges carry,
        if 'edge_index' in data:
            data.adj_t = None  # and in this order.
    graph, edge_weight = graph_of(data, "'fit'")
    refuse_second_normalisation(model, data, "'fit'")

    inputs = dict(given)
    if edge_weight is not None:
        inputs.setdefault('edge_weight', edge_weight)
    if 'adj_t' in data and inputs.get('edge_weight') is not None:
        raise ValueError("'edge_weight' stands beside 'data.adj_t', where "
                         "PyG's layers ignore it. Store the weights as the "
                         "matrix's values")
    _refuse_ignored(model, inputs)
    if (holds_matrix(data) and 'degree' in data
            and 'degree' in inspect.signature(model.forward).parameters):
        inputs.setdefault('degree', data.degree)
    return graph, inputs


def _refuse_ignored(model: torch.nn.Module, inputs: dict[str, Any]) -> None:
    """PyG's ready models take both arguments, and say which they read."""
    for key in ('edge_weight', 'edge_attr'):
        value = inputs.get(key)
        if (value is not None and not getattr(model, f'supports_{key}', True)
                and (value != value[:1]).any()):
            raise ValueError(
                f"'{type(model).__name__}' ignores '{key}'. Use a model that "
                f"reads it, or pass '{key}=None' to train without it")


def read_labels(data: Data, split: int | None,
                task_name: str | None) -> tuple[Task, list[Labelled]]:
    """The task, and the labelled training, validation and test nodes."""
    y = label_table(data, data.x.size(0))
    train, val = (read_mask(data, name, split, y) for name in ('train', 'val'))
    test = (read_mask(data, 'test', split, y) if 'test_mask' in data else
            torch.zeros_like(train))
    task = choose_task(task_name, y[train | val])
    refuse_padding(data, task, y, train | val | test)

    parts = []
    for name, mask in (('train', train), ('val', val), ('test', test)):
        part = Labelled(mask.nonzero().flatten(),
                        task.encode(y[mask], working_dtype(data.x)))
        parts.append(part.select(task.is_known(part.y)))
        if name != 'test' and len(parts[-1].nodes) == 0:
            raise ValueError(f"'data.{name}_mask' selects no node that has a "
                             f"label")
    check_held_out((train | val)[parts[-1].nodes])
    y = y[train]
    if task is not REGRESSION and (y < 0).any() and len(
            y[y >= 0].unique()) == 1:
        raise ValueError("A negative label means none, which leaves one class"
                         " to train on. Turn the classes -1 and 1 into 0 and "
                         "1")
    return task, parts


def check_held_out(is_shared: Tensor) -> None:
    """Raises if any test node is a training or validation node too."""
    if (count := int(is_shared.sum())) > 0:
        raise ValueError(
            f"'data.test_mask' shares {count} labelled nodes with "
            f"'train_mask' or 'val_mask', which would flatter the score. Make"
            f" the masks disjoint, or delete 'test_mask'")


def refuse_padding(data: Data, task: Task, y: Tensor, used: Tensor) -> None:
    """``to_homogeneous`` gives a node type without labels -1 or False."""
    if 'node_type' not in data or not (
            data.y.dtype == torch.bool or
            (task is REGRESSION and not y.is_floating_point())):
        return
    padding = False if data.y.dtype == torch.bool else -1
    types = torch.as_tensor(data.node_type, device=y.device).flatten()
    is_padded = ~torch.isin(types, types[(y != padding).any(dim=1)])
    if (is_padded & used).any():
        raise ValueError(
            f"'data.y' is {padding} on all nodes of the type "
            f"{int(types[is_padded & used][0])}, as 'to_homogeneous()' pads "
            f"missing labels. Turn 'y' into floats before that call, which "
            f"then pads with NaN. If these are real labels, do so after it. "
            f"With floats, 'train.fit' also needs its 'task'")


def label_table(data: Data, num_nodes: int) -> Tensor:
    """The labels as a row for each node, in floats or int64."""
    y = data.y
    if isinstance(y, Tensor) and y.layout == torch.strided:
        y = y.reshape(-1, 1) if y.numel() == num_nodes else y
        if (y.dim() == 2 and len(y) == num_nodes and y.size(1) > 0
                and not y.is_complex()):
            return y.detach() if y.is_floating_point() else y.long()
    raise ValueError(f"'data.y' must be a dense tensor with one integer class,"
                     f" one number or one row for each of the {num_nodes} "
                     f"nodes")


def read_mask(data: Data, name: str, split: int | None, y: Tensor) -> Tensor:
    """One split's mask for the rows of ``y``."""
    key = f'{name}_mask'
    if key not in data:
        raise ValueError(f"'data.{key}' is missing. Add masks, for example "
                         f"with PyG's 'RandomNodeSplit'")
    mask = torch.as_tensor(data[key], device=y.device)
    if (mask.dim() not in (1, 2) or len(mask) != len(y)
            or (mask != mask.bool()).any()):
        raise ValueError(f"'data.{key}' must hold True or False for each of "
                         f"the {len(y)} nodes. Turn indices into a "
                         f"mask with PyG's 'index_to_mask'")
    if mask.dim() == 2:
        if split is None or not 0 <= split < mask.size(1):
            raise ValueError(f"'data.{key}' holds {mask.size(1)} splits. Set "
                             f"'split' from 0 to {mask.size(1) - 1}")
        mask = mask[:, split]
    elif split and name == 'train':
        raise ValueError(f"'split={split}' was asked for, but 'data.{key}' "
                         f"holds one split. Drop the option")
    return mask.bool()
