"""PyG's label propagation, for classes, several labels and numbers."""
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation

from common import tasks
from common.settings import Settings


def predict(settings: Settings, root: Path, data: Data, seed: int) -> Tensor:
    """The test nodes also get the validation labels."""
    model = LabelPropagation(settings.layers, **settings.model_options)

    def spread(mask: Tensor) -> Tensor:
        values, known = (part.float() for part in tasks.as_sums(data.y, mask))
        total, mass = model(torch.cat([values, known], dim=1), data.edge_index,
                            edge_weight=data.edge_weight,
                            post_step=lambda out: out).chunk(2, dim=1)
        return (total / mass).where(mass > 0, values.sum(0) / known.sum(0))

    out = spread(data.train_mask).where(
        data.val_mask[:, None], spread(data.train_mask | data.val_mask))
    return out if data.task == 'regression' else out - 0.5
