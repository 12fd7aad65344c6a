"""Runs the example on tables as spreadsheets save them."""
import csv
import itertools
import runpy
import sys
from pathlib import Path

import pytest
import torch

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

pytest.importorskip('pandas')

SCRIPT = Path(__file__).parents[1] / 'examples' / 'from_tables.py'
PLANS = ['basic', 'café']
NODES = 'id,spend,region,plan\n' + ''.join(
    f"{i:03},{'' if i == 5 else i + 0.5},{'NSW'[i % 3]},"
    f"{PLANS[i // 20] if i % 4 else ''}\n" for i in range(40))
EDGES = 'source,target,weight\n' + ''.join(
    f'{i:03},{i + 1:03},1.5\n' for i in range(39))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns the rows of the output."""
    def call(*options, nodes=NODES, edges=EDGES, encoding='utf-8'):
        Path('nodes.csv').write_bytes(nodes.encode(encoding))
        Path('edges.csv').write_bytes(edges.encode(encoding))
        monkeypatch.setattr(sys, 'argv', [
            SCRIPT.name, 'nodes.csv', 'edges.csv', '--text', 'region',
            '--weight', 'weight', '--budget', '0.05', *options])
        runpy.run_path(str(SCRIPT), run_name='__main__')
        text = Path('predictions.csv').read_text('utf-8-sig')
        return list(csv.DictReader(text.splitlines()))

    monkeypatch.chdir(tmp_path)
    return call


@pytest.fixture
def read(run, monkeypatch):
    """Returns the graph that the predictor would get, and its ``directed``."""
    class Reached(Exception):
        pass

    def fit(model, data):
        data.directed = model.directed
        raise Reached(data)

    def call(*options, column='plan', **files):
        with pytest.raises(Reached) as reached:
            run(column, *options, **files)
        return reached.value.args[0]

    monkeypatch.setattr(NodeClassifier, 'fit', fit)
    monkeypatch.setattr(NodeRegressor, 'fit', fit)
    return call


def test_it_predicts_the_blank_labels_and_keeps_text_as_text(run):
    nodes, edges = (text.replace('039', '=1+1').replace('038', '-38').replace(
        'basic', '@home') for text in (NODES, EDGES))
    rows = run('plan', nodes=nodes, edges=edges)
    assert [row['id'] for row in rows] == [
        *(f'{i:03}' for i in range(38)), '-38', "'=1+1"]
    assert [rows[i]['prediction'] for i in (4, 8, 32, 36)] == [
        "'@home", "'@home", 'café', 'café']
    assert [row['known'] for row in rows[3:6]] == ["'@home", '', "'@home"]


@pytest.mark.parametrize('column, options', [
    ('plan', []), ('spend', ['--regression', '--drop', 'plan'])])
def test_the_predictor_gets_every_edge_and_is_told_of_directions(read, column,
                                                                 options):
    for flags, directed in (([], None), (['--undirected'], False)):
        data = read(*options, *flags, column=column,
                    edges=EDGES + '000,001,2\n')
        assert data.get('directed') is directed
        assert data.edge_weight.tolist() == [1.5] * 39 + [2]


def test_an_outlier_is_fitted_only_on_request(run):
    nodes = 'id,region,size\n' + ''.join(f'{i:03},north,{i or 99999}\n'
                                         for i in range(40))
    with pytest.raises(SystemExit, match='99999 at node 0.*keep_outliers'):
        run('size', '--regression', nodes=nodes)
    run('size', '--regression', '--keep_outliers', nodes=nodes)


@pytest.mark.parametrize('name', ['None', 'NA', '-1'])
def test_any_name_can_be_a_class(read, name):
    data = read('--missing', nodes=NODES.replace('basic', name))
    assert data.y.tolist() == [i // 20 if i % 4 else -1 for i in range(40)]


def test_numbers_keep_their_signs_and_digits(read):
    cells = {'time': [1_700_000_000.125 + i for i in range(40)],
             'degrees': list(range(-20, 20))}
    nodes = 'id,region,time,degrees\n' + ''.join(
        f"{i:03},N,{cells['time'][i]},{cells['degrees'][i]}\n"
        for i in range(40))
    for target, feature in itertools.permutations(cells):
        data = read('--regression', column=target, nodes=nodes)
        assert data.y.tolist() == cells[target]
        assert data.x[:, 1].tolist() == cells[feature]


def test_it_predicts_a_number(run):
    rows = run('spend', '--regression', '--text', 'region', 'plan')
    low, high = (float(rows[i]['prediction']) for i in (5, 35))
    assert 0 < low < 20 < high < 40


@pytest.mark.parametrize('change, encoding, options', [
    (str, 'utf-8', []),
    (str, 'utf-8-sig', []),
    (str, 'cp1252', ['--encoding', 'cp1252']),
    (lambda text: text.replace(',', '\t'), 'utf-16', ['--encoding', 'utf-16']),
    (lambda text: text.replace(',', ';').replace('.', ','), 'utf-8',
     ['--decimal', ',']),
    (lambda text: text.replace(',', ', ').replace('\n', ',\r\n') + ',,\r\n',
     'utf-8', []),
    (lambda text: text.replace(',,', ',NA,').replace(',\n', ',NA\n'), 'utf-8',
     ['--missing', 'NA']),
])
def test_each_form_gives_the_same_graph(read, change, encoding, options):
    data = read(*options, nodes=change(NODES), edges=change(EDGES),
                encoding=encoding)
    assert data.x[4].tolist() == [4.5, 0, 1, 0]
    assert data.x.isnan().nonzero().tolist() == [[5, 0]]
    assert data.y.tolist() == [i // 20 if i % 4 else -1 for i in range(40)]
    assert torch.equal(data.edge_index.T, torch.arange(40).unfold(0, 2, 1))
    assert data.edge_weight.tolist() == [1.5] * 39


@pytest.mark.parametrize('file, old, new, message', [
    ('edges', '006,007', '006,7', "row 8, column 'target': '7' is not an id"),
    ('edges', '007,1.5', '007,', "row 8, column 'weight': '' is no weight"),
    ('nodes', '007,', '006,', 'row 9.* the id of an earlier row'),
    ('nodes', '007,', ',', 'row 9.* is no id'),
    ('nodes', ',7.5', ',"7,5"', "row 9.*'7,5' is not a plain.*--decimal"),
    ('nodes', ',7.5', ',7,5', 'Expected 4 fields in line 9'),
    ('nodes', ',7.5,S,basic', ',7.5,S,NA', 'row 9.* may be a missing value'),
    ('nodes', ',7.5,S,basic', ',7.5,S,Basic', 'row 9.* spelled otherwise'),
    ('nodes', 'id,', 'Report,,,\nid,', "needs one column 'id'.*'Report'"),
    ('nodes', 'spend', 'plan', "needs one column 'plan'"),
])
def test_a_fault_is_named(run, file, old, new, message):
    text = {'nodes': NODES, 'edges': EDGES}[file].replace(old, new)
    with pytest.raises(SystemExit, match=message):
        run('plan', **{file: text})


def test_an_ambiguous_file_is_not_guessed(run):
    with pytest.raises(SystemExit, match='--encoding'):
        run('plan', encoding='cp1252')
    with pytest.raises(SystemExit, match="'0.5' is not a plain number"):
        run('plan', '--decimal', ',')
