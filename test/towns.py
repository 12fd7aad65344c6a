"""A generated graph whose labels are known, and quick predictors for it."""
import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

TASKS = ['classes', 'labels', 'number', 'numbers']
PLANS = ['gold', 'basic', 'café']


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


def customers(size=300):
    """The same graph as two tables. Each edge is listed once."""
    data, random = towns(size=size), np.random.default_rng(0)
    ids = pd.Index([f'{i:03}' for i in range(size)], name='id')
    nodes = pd.DataFrame({
        'age': 40 + 10 * data.x[:, 0].double().numpy(),
        'region': pd.Categorical(random.choice([10, 20, 30], size)),
        'since': pd.Timestamp('2020-01-01') + pd.to_timedelta(
            random.integers(999, size=size), 'D'),
        'note': random.choice(['calls often', 'late', '新客户'], size),
        'plan': np.array(PLANS)[data.y]}, ids)
    source, target = data.edge_index[:, data.edge_index.diff(dim=0)[0] > 0]
    return nodes, pd.DataFrame({'source': ids[source.numpy()],
                                'target': ids[target.numpy()]})


def shop():
    """Two kinds of node with every dtype, by formulas that never change."""
    i = np.arange(90)
    people = pd.DataFrame({
        'age': i * 7 % 31 + i % 3 * 9.5, 'is_new': i % 4 == 0,
        'region': pd.Categorical(i * i % 5),
        'since': pd.Timestamp('2020-01-01') + pd.to_timedelta(i**3, 'h'),
        'wait': pd.to_timedelta(i % 11, 'D'),
        'note': np.array(['Calls, often', 'late', '新客户', None])[
            i * i % 7 % 4],
        'plan': np.array(PLANS)[i % 3]}, [f'{one:03}' for one in i])
    buys = pd.DataFrame({
        'source': people.index, 'target': i % 3 + i % 7 // 3, 'paid': i % 13,
        'weight': 1 + i % 2, 'by': pd.Categorical(i % 5 > 1)})
    return ({'person': hide(people, 'plan'),
             'item': pd.DataFrame({'price': [1.5, 4, 2, 8, 3]})},
            {('person', 'item'): buys})


def hide(nodes, *labels):
    """Leaves the second half of these columns blank."""
    is_known = np.arange(len(nodes)) < len(nodes) // 2
    return nodes.assign(**{name: nodes[name].where(is_known)
                           for name in labels})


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
