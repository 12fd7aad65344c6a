import gzip
import io
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch_geometric.utils import coalesce, homophily, is_undirected

from common.cli import UsageError

pytest.importorskip('resource')
pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')

from scale import graphs, process, report  # noqa: E402


@pytest.fixture
def ogb_root(tmp_path):
    """A ring of 40 nodes, in the layout of ogbn-arxiv."""
    folder, nodes = tmp_path / 'OGB' / 'ogbn_arxiv', np.arange(40)
    for name, values in {
            'raw/edge': np.stack([nodes, np.roll(nodes, 1)], axis=1),
            'raw/num-node-list': [40], 'raw/num-edge-list': [40],
            'raw/node-feat': np.eye(2)[nodes // 20] + 0.5,
            'raw/node-label': nodes // 20, 'raw/node_year': nodes,
            'split/time/train': nodes[::2], 'split/time/valid': nodes[1::4],
            'split/time/test': nodes[3::4]}.items():
        file = folder / f'{name}.csv.gz'
        file.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(file, 'wt') as stream:
            np.savetxt(stream, values, '%g', delimiter=',')
    (folder / 'RELEASE_v1.txt').touch()
    return tmp_path


def test_the_generated_graph():
    data = graphs.generate(200_000)
    assert data.x.shape == (4000, 100)
    assert data.num_edges == 200_000
    assert is_undirected(data.edge_index)
    assert torch.equal(coalesce(data.edge_index), data.edge_index)
    assert data.edge_index[0].bincount().max() > 20 * 50
    assert 0.4 < homophily(data.edge_index, data.y) < 0.6
    assert not torch.isin(data.val_nodes, data.train_nodes).any()


def test_ogb_loads_twice_and_asks_no_server(ogb_root):
    for _ in range(2):  # The second time, from what the first has processed.
        data = graphs.load_ogb('ogbn-arxiv', ogb_root)
        assert data.num_edges == 80
        assert data.y.tolist() == [0] * 20 + [1] * 20
        assert data.val_nodes.tolist() == list(range(1, 40, 4))
    assert sys.modules['ogb.version'].check_outdated is None

    (ogb_root / 'OGB' / 'ogbn_arxiv' / 'RELEASE_v1.txt').unlink()
    with pytest.raises(UsageError, match='incomplete'):
        graphs.download_ogb('ogbn-arxiv', ogb_root)


@pytest.fixture
def large_download(ogb_root, monkeypatch):
    """A new root, and a pretend server that offers the ring as 2 GB."""
    monkeypatch.setitem(sys.modules, 'outdated', None)
    monkeypatch.setattr('urllib.request.urlopen', lambda url: SimpleNamespace(
        info=lambda: {'Content-Length': 2**31}))
    source = (ogb_root / 'OGB' / 'ogbn_arxiv').rename(ogb_root / 'arxiv')
    monkeypatch.setattr(
        'ogb.nodeproppred.dataset_pyg.download_url', lambda url, folder:
        shutil.make_archive(f'{folder}/arxiv', 'zip', ogb_root, source.name))
    return ogb_root / 'new'


def test_the_user_answers_ogbs_question(run, large_download, monkeypatch,
                                        capsys):
    options = ('scale', '--dataset', 'ogbn-arxiv', '--case', 'precompute',
               '--root', large_download, '--out', large_download)
    for refusal in ('n\n', ''):
        monkeypatch.setattr(sys, 'stdin', io.StringIO(refusal))
        with pytest.raises(SystemExit, match='not downloaded; answer'):
            run(*options)
        out, err = capsys.readouterr()
        assert 'download 2.00GB. Will you proceed?' in err
        assert not out

    def without_stdin(work, *arguments, cap_gb=None):
        sys.stdin.close()  # As in a worker.
        return {**work(*arguments), 'peak_gb': 1.0}

    monkeypatch.setattr(process, 'measure', without_stdin)
    monkeypatch.setattr(sys, 'stdin', io.StringIO('y\n'))
    assert re.search(r'Edges, both directions +\| 80 ', run(*options))


def test_an_older_version_is_kept_if_the_user_says_so(ogb_root, monkeypatch):
    folder = ogb_root / 'OGB' / 'ogbn_arxiv'
    (folder / 'RELEASE_v1.txt').rename(folder / 'RELEASE_v0.txt')
    monkeypatch.setattr(sys, 'stdin', io.StringIO('n\n'))
    graphs.download_ogb('ogbn-arxiv', ogb_root)
    assert not list(folder.rglob('*.pt'))
    assert graphs.load_ogb('ogbn-arxiv', ogb_root).num_edges == 80


def test_every_case_runs_and_resumes(run, ogb_root, monkeypatch):
    def in_this_process(work, *arguments, cap_gb=None):
        return {**work(*arguments), 'peak_gb': 1.0, 'private_gb': 1.0}

    monkeypatch.setattr(process, 'measure', in_this_process)
    options = ('scale', '--dataset', 'OGBN_arxiv', '--root', ogb_root, '--out',
               ogb_root)
    out = run(*options)
    assert re.search(r'Edges, both directions +\| 80 ', out)
    assert float(re.search(r'accuracy \(%\) +\| (\S+)', out)[1]) > 80
    monkeypatch.setattr(process, 'measure', None)
    assert run(*options) == out


def test_memory_is_measured_and_capped():
    result = process.measure(eval, "{'size': len(b'x' * 10**9)}", cap_gb=8)
    assert result['size'] == 10**9
    assert 1 < result['peak_gb'] < 2
    assert process.measure(bytearray, 9 * 10**9,
                           cap_gb=8)['stopped'] == 'over the cap'


def test_growth_is_for_each_edge_and_only_of_cases_that_ended():
    def column(edges, gcnconv):
        return {'graph': {'nodes': 1, 'edges': edges, 'largest_degree': 1},
                'precompute': {'seconds': edges**2 / 10, 'peak_gb': 1.0,
                               'file_gb': 1.0},
                'gcnconv': {'peak_gb': 1.0, **gcnconv}}

    table = report.table({'small': column(10, {'seconds': 1.0}),
                          'large': column(30, {'stopped': 'over the cap'})})
    assert re.search(r'Precompute and save .* 3\.00× ', table)
    assert re.search(r'`GCNConv`: peak .* over the cap +\| +\|', table)
