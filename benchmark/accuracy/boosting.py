"""LightGBM on the features and the known labels around each node."""
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import torch
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize
from torch import Tensor
from torch_geometric.data import Data

from common import datasets, tasks
from common.settings import Settings
from torch_geometric_tgcn.predict.graph import Graph

# Wider features are reduced to this many components before they are summed up
# over the neighbours. A node's own features stay whole.
MAX_WIDTH = 64


def predict(settings: Settings, root: Path, data: Data, seed: int) -> Tensor:
    """``epochs`` counts the trees of each output. The test nodes also see the
    validation labels around them."""
    walk, own = _columns(settings.dataset, root)
    x, test_x = (
        sparse.hstack([own, _labels_around(walk, data.y, mask)], 'csr')
        for mask in (data.train_mask, data.train_mask | data.val_mask))
    outputs = [_predict(settings, data, x, test_x, y, seed)
               for y in data.y.reshape(len(data.y), -1).t()]
    if data.task == 'multiclass':
        return outputs[0]
    return torch.stack([out[:, -1] for out in outputs], dim=1)


@cache
def _columns(name: str, root: Path) -> tuple[sparse.csr_array, ...]:
    """The random walk, and each node's features beside their mean, maximum and
    minimum over its neighbours, their mean at two hops, and its degree."""
    graph = Graph.of(datasets.load(name, root))
    walk = normalize(graph.both_ways, 'l1')
    x = datasets.prepared_features(name, root, None).to_dense().numpy()
    own, degree = sparse.csr_array(x), graph.degrees()
    if x.shape[1] > MAX_WIDTH:
        x = TruncatedSVD(MAX_WIDTH, random_state=0).fit_transform(own)
    extremes = np.zeros((2, *x.shape))
    for out, extreme in zip(extremes, (np.maximum, np.minimum), strict=True):
        out[degree > 0] = extreme.reduceat(x[walk.indices],
                                           walk.indptr[:-1][degree > 0])
    around = [walk @ x, walk @ (walk @ x), *extremes, degree[:, None]]
    if x.shape != own.shape:
        around.append(x)
    return walk, sparse.hstack([own, np.hstack(around)], 'csr')


def _labels_around(walk: sparse.csr_array, y: Tensor,
                   mask: Tensor) -> sparse.csr_array:
    """The means of these nodes' labels at one and two hops, or NaN. Walks that
    return are left out, as they would bring a node its own label."""
    values, known = (part.numpy() for part in tasks.as_sums(y, mask))
    returning = (walk * walk.T).sum(axis=1)[:, None]
    total, mass = (np.hstack([walk @ h, walk @ (walk @ h) - returning * h])
                   for h in (values, known))
    return sparse.csr_array(total / np.where(mass > 1e-12, mass, np.nan))


def _predict(settings: Settings, data: Data, x: sparse.csr_array,
             test_x: sparse.csr_array, y: Tensor, seed: int) -> Tensor:
    """One column of numbers, or a column for each class, above 0 if likely."""
    fitted, watched = (mask & ~y.isnan()
                       for mask in (data.train_mask, data.val_mask))
    count = max(int(y.nan_to_num().max()) + 1, 2)
    options = ({'objective': 'l2'} if data.task == 'regression' else
               {'objective': 'binary'} if count == 2 else
               {'objective': 'multiclass', 'num_class': count})
    train, val = (lightgbm.Dataset(sparse.csr_matrix(x[mask.numpy()]),
                                   y[mask].numpy())
                  for mask in (fitted, watched))
    model = lightgbm.train(
        {**options, **settings.model_options, 'learning_rate': settings.lr,
         'early_stopping_round': settings.patience, 'seed': seed,
         'num_threads': torch.get_num_threads(), 'verbose': -1},
        train, settings.epochs, [val])
    out, test_out = (torch.from_numpy(model.predict(sparse.csr_matrix(
        rows))).reshape(len(y), -1) for rows in (x, test_x))
    out = out.where(data.val_mask[:, None], test_out)
    if data.task == 'regression':
        return out
    return (torch.cat([1 - out, out], dim=1) if count == 2 else out) - 0.5
