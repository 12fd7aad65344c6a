import json

import pytest
import torch
from scipy.linalg import expm
from scipy.sparse.csgraph import laplacian
from torch_geometric.utils import to_scipy_sparse_matrix

from common import datasets, outputs
from common.store import OURS, locate
from spectral import filters


def test_each_filter_is_timed_at_its_lowest_accurate_order(run, tmp_path,
                                                           monkeypatch):
    x = torch.randn(500, filters.CHANNELS, dtype=torch.float64)
    monkeypatch.setattr(torch, 'randn', lambda *shape, dtype: (
        x if shape == x.shape else x[:shape[0], 0]))
    run('filters', '--quick', '--out', tmp_path)
    rows = json.loads((tmp_path / 'filters.json').read_text())['rows']
    rows = {row['filter']: row for row in rows}
    assert len(rows) == 5

    edge_index, x = datasets.skewed_graph(500, 6000), x[:, :2]
    adjacency = to_scipy_sparse_matrix(edge_index).toarray().astype(float)
    exact = torch.from_numpy(expm(-3 * laplacian(adjacency, normed=True))) @ x
    for name, expand in filters.EXPANSIONS.items():
        row = rows[f'{name}, float64']
        lower, error = (
            float((expand(x, edge_index, filters.TIMED_KERNEL, K, tol=1e3) -
                   exact).norm() / exact.norm())
            for K in (row['K'] - 1, row['K']))
        assert lower > filters.TIMED_ERROR >= error
        assert row['error'] == pytest.approx(error, rel=1e-3)


def test_the_manual_shows_the_stored_times():
    stored = json.loads(locate(OURS, 'spectral', 'filters.json').read_text())
    assert filters.table(stored['rows']) in ''.join(
        file.read_text('utf-8') for file in outputs.documents('spectral.md'))
