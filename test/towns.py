"""A generated graph whose labels are known, and quick predictors for it."""
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

TASKS = ['classes', 'labels', 'number', 'numbers']


def towns(task='classes', size=300, width=4, seed=0):
    """Three groups with no edge between them, and noisy features.

    A node's own features tell its group about two times in three.
    """
    generator = torch.Generator().manual_seed(seed)
    group = torch.arange(size) % 3
    x = torch.randn(size, width, generator=generator)
    x[torch.arange(size), group] += 1.2
    ends = 3 * torch.randint(size // 3, (2, 5 * size), generator=generator)
    part = torch.arange(size) * 10 // size
    return Data(
        x, to_undirected(ends + torch.arange(5 * size) % 3), y={
            'classes': group,
            'labels': torch.stack([group == 0, group < 2], dim=1).float(),
            'number': 5e6 + 1e4 * group.double(),
            'numbers': torch.stack([1e-6 * group, -50.0 * (group == 1)], 1),
        }[task], train_mask=part < 5, val_mask=(part >= 5) & (part < 7),
        test_mask=part >= 7)


def quick(task='classes', budget=0.03, **options):
    kind = NodeRegressor if task.startswith('number') else NodeClassifier
    return kind(budget=budget, progress_bar=False, **options)


def answers(model, data, **options):
    return getattr(model, 'predict_proba', model.predict)(data, **options)


def members(model):
    """Each member's row of the summary, by name."""
    table = model.summary().split('\nmember')[1].splitlines()[1:]
    return {name: list(map(float, cells))
            for name, *cells in map(str.split, table)}


def changed(data, **values):
    """A copy with these attributes. ``None`` deletes one."""
    data = data.clone()
    for key, value in values.items():
        data[key] = value
    return data
