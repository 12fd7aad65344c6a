"""Runs the example on tables as spreadsheets save them."""
import csv
import itertools
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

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
    """Returns the predictor's two tables, and its ``directed``."""
    class Reached(Exception):
        pass

    def fit(model, nodes, label, edges):
        raise Reached(nodes, edges, model.directed)

    def call(*options, column='plan', **files):
        with pytest.raises(Reached) as reached:
            run(column, *options, **files)
        return reached.value.args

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
        _, edges, told = read(*options, *flags, column=column,
                              edges=EDGES + '000,001,2\n')
        assert told is directed and edges.weight.tolist() == [1.5] * 39 + [2]


def test_an_outlier_is_fitted_only_on_request(run):
    nodes = 'id,region,size\n' + ''.join(f'{i:03},north,{i or 99999}\n'
                                         for i in range(40))
    with pytest.raises(SystemExit, match="99999 at node '000'.*keep_outl"):
        run('size', '--regression', nodes=nodes)
    run('size', '--regression', '--keep_outliers', nodes=nodes)


@pytest.mark.parametrize('name', ['None', 'NA', '-1'])
def test_any_name_can_be_a_class(read, name):
    nodes, *_ = read('--missing', nodes=NODES.replace('basic', name))
    assert nodes.plan.value_counts().to_dict() == {name: 15, 'café': 15}


def test_numbers_keep_their_signs_and_digits(read):
    cells = {'time': [1_700_000_000.125 + i for i in range(40)],
             'degrees': list(range(-20, 20))}
    nodes = 'id,region,time,degrees\n' + ''.join(
        f"{i:03},N,{cells['time'][i]},{cells['degrees'][i]}\n"
        for i in range(40))
    for target, feature in itertools.permutations(cells):
        table, *_ = read('--regression', column=target, nodes=nodes)
        assert table[[target, feature]].to_dict('list') == cells


def test_it_predicts_a_number(run):
    with pytest.raises(SystemExit, match='use --regression'):
        run('spend', '--text', 'region', 'plan')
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
    (lambda text: text.replace(',', '|'), 'utf-8', []),
    (lambda text: text.replace(',', ':'), 'utf-8', ['--sep', ':']),
    (lambda text: text.replace(',', ', ').replace('\n', ',\r\n') + ',,\r\n',
     'utf-8', []),
    (lambda text: text.replace(',,', ',NA,').replace(',\n', ',NA\n'), 'utf-8',
     ['--missing', 'NA']),
])
def test_each_form_gives_the_same_graph(read, change, encoding, options):
    nodes, edges, _ = read(*options, nodes=change(NODES), edges=change(EDGES),
                           encoding=encoding)
    ids = [f'{i:03}' for i in range(40)]
    assert nodes.index.tolist() == ids
    assert nodes.loc['001'].tolist() == [1.5, 'S', 'basic']
    assert nodes.isna().sum().tolist() == [1, 0, 10]
    assert nodes.plan.iloc[-1] == 'café' and nodes.region.dtype == 'category'
    assert edges.to_dict('list') == {'source': ids[:-1], 'target': ids[1:],
                                     'weight': [1.5] * 39}


def test_a_comma_in_a_columns_name_is_no_separator(read):
    nodes, *_ = read(nodes=NODES.replace(',', ';').replace('spend',
                                                           'Umsatz, netto'))
    assert list(nodes) == ['Umsatz, netto', 'region', 'plan']


def test_words_and_dates_get_their_dtypes(read):
    nodes = 'id,region,note,since,plan\n000,N,Gold,2024-02-03,a\n001,N,gold,,b'
    table, *_ = read('--words', 'note', '--dates', 'since', nodes=nodes)
    assert table.note.tolist() == ['Gold', 'gold']
    assert table.since.tolist() == [pd.Timestamp(2024, 2, 3), pd.NaT]
    with pytest.raises(SystemExit, match="'03.02.2024' is no date"):
        read('--words', 'note', '--dates', 'since',
             nodes=nodes.replace('2024-02-03', '03.02.2024'))


def test_a_saved_model_gives_the_same_file(run, monkeypatch):
    rows = run('plan', '--save', 'model')
    for row in rows:
        shares = {plan: float(row[f'probability of {plan}']) for plan in PLANS}
        assert sum(shares.values()) == pytest.approx(1, abs=1e-5)
        assert float(row['probability']) == shares[row['prediction']]
    monkeypatch.setattr(NodeClassifier, 'fit', None)
    assert run('plan', '--load', 'model') == rows
    with pytest.raises(SystemExit):
        run('plan', '--load', 'model', '--out', 'model')


@pytest.mark.parametrize('file, old, new, message', [
    ('edges', '006,007', '006,7', "'target' has the id '7', which is not"),
    ('edges', '007,1.5', '007,', 'must be a number in every row'),
    ('nodes', '007,', '006,', "'006' stands more than once"),
    ('nodes', '007,', ',', 'row 9.* is no id'),
    ('nodes', ',7.5', ',"7,5"', "row 9.*'7,5' is not a plain.*--decimal"),
    ('nodes', ',7.5', ',7,5', 'Expected 4 fields in line 9'),
    ('nodes', ',7.5,S,basic', ',7.5,S,NA', 'row 9.* may be a missing value'),
    ('nodes', ',7.5,S,basic', ',7.5,S,Basic', 'row 9.* spelled otherwise'),
    ('nodes', 'id,', 'Report,,,\nid,', "'id'.*'Report,,,'.*--sep"),
    ('nodes', 'spend', 'plan', 'names a column twice'),
])
def test_a_fault_is_named(run, file, old, new, message):
    text = {'nodes': NODES, 'edges': EDGES}[file].replace(old, new)
    with pytest.raises(SystemExit, match=message):
        run('plan', **{file: text})


def test_an_ambiguous_file_is_not_guessed(run):
    with pytest.raises(SystemExit, match='--encoding'):
        run('plan', encoding='cp1252')
    with pytest.raises(SystemExit, match="'1.5' is not a plain number"):
        run('plan', '--decimal', ',')
