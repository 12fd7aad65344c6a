"""``citation.py --dataset FILE.npz``."""
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.utils import to_dense_adj

from common import datasets, training
from common.models import IGNORE_WEIGHTS, MODELS, settings_for
from common.splits import MASKS

NO_MASKS = dict.fromkeys(MASKS, ...)


def graph_of(file, split='own', run=0, **options):
    return training.split_graph(
        settings_for(str(file), 'gcn', split, options=options), Path(), 0, run)


def masks(arrays, change):
    return {key: change(arrays[key]) for key in MASKS}


SAME_GRAPH = {
    'float labels': lambda a: {'y': a['y'].astype('f4')},
    'a column of labels': lambda a: {'y': a['y'].astype('u1')[:, None]},
    'class ids with gaps': lambda a: {'y': 10**9 + 7 * a['y']},
    'ids beyond float64': lambda a: {'y': 2**62 + a['y']},
    'ids beyond int64': lambda a: {'y': a['y'].astype('u8') + 2**63},
    'one-hot labels': lambda a: {'y': np.eye(3, dtype=bool)[a['y']]},
    'class names': lambda a: {'y': np.array(['ant', 'bee', 'cat'])[a['y']]},
    'odd names': lambda a: {'y': np.array([b'-1', b'NA', b'none'])[a['y']]},
    'uint8 masks': lambda a: masks(a, lambda mask: mask.astype('u1')),
    'float masks': lambda a: masks(a, lambda mask: mask.astype(float)),
    'masks as rows': lambda a: masks(a, lambda mask: np.stack([mask, mask])),
    'uint32 edges': lambda a: {'edge_index': a['edge_index'].astype('u4')},
    'float pairs': lambda a: {'edge_index': a['edge_index'].T.astype(float)},
    'big-endian float64': lambda a: {'x': a['x'].astype('>f8')},
    'Fortran order': lambda a: {'x': np.asfortranarray(a['x'])},
    'objects that are not read': lambda a: {'names': np.array([{}, None])},
}


@pytest.mark.parametrize('form', SAME_GRAPH)
def test_any_form_gives_the_same_graph(form, arrays, save):
    usual, other = graph_of(save()), graph_of(save(**SAME_GRAPH[form](arrays)))
    assert other.task == 'multiclass'
    for key in ('x', 'edge_index', 'y', *MASKS):
        torch.testing.assert_close(other[key], usual[key], rtol=0, atol=0)
        if key != 'edge_index':
            assert np.array_equal(usual[key], arrays[key])


def test_it_learns_on_the_files_own_split(compare, save, arrays, capsys):
    file = save('a b: c/x|_y_.npz', x=(10 * arrays['x']).astype('i1'), id=[1])
    result, = compare('--dataset', file, '--model', 'gcn', epochs=30)
    assert result['accuracy_mean'] > 95
    assert result['settings']['split'] == 'own'
    out, err = capsys.readouterr()
    assert r'x\|\_y\_.npz | own ' in out
    assert err.count('ignoring id;') == 1


def test_without_masks_it_draws_a_split(compare, save):
    file = save(**NO_MASKS)
    result, = compare('--dataset', file, '--model', 'mlp')
    assert result['settings']['split'] == 'random'
    with pytest.raises(SystemExit, match='it has no masks'):
        compare('--dataset', file, '--split', 'own')


def test_splits_take_turns_beside_one_test_mask(save, arrays):
    train, val = arrays['train_mask'], arrays['val_mask']
    file = save(train_mask=np.c_[train, val], val_mask=np.c_[val, train])
    for run, wanted in enumerate([train, val, train]):
        data = graph_of(file, run=run)
        assert np.array_equal(data.train_mask, wanted)
        assert np.array_equal(data.test_mask, arrays['test_mask'])


@pytest.mark.parametrize('kind, none', [(int, -1), (float, np.nan), (str, '')])
@pytest.mark.parametrize('split', ['own', 'random', '60/20/20'])
def test_unlabelled_nodes_are_in_no_mask(save, arrays, kind, none, split):
    y = arrays['y'].astype(kind)
    y[::5] = none
    data = graph_of(save(y=y), split)
    assert sum(data[key] for key in MASKS).tolist() == [0, 1, 1, 1, 1] * 30


@pytest.mark.parametrize('blank, metric', [
    (np.nan, None), (-1, None), (0, 'accuracy'), (0, 'roc_auc')])
def test_one_hot_rows_beside_blank_ones(save, arrays, blank, metric):
    y = np.eye(3)[arrays['y']]
    y[::5] = blank
    classes = np.where(np.arange(150) % 5, arrays['y'], -1)
    assert np.array_equal(graph_of(save(y=y), metric=metric).y,
                          y if metric == 'roc_auc' else classes)


def test_the_metric_says_what_whole_numbers_are(save):
    degrees = np.arange(150) % 31 - 15
    numbers = datasets.load(str(save(y=degrees)), Path(), metric='r2')
    assert numbers.y.flatten().tolist() == degrees.tolist()
    many = graph_of(save(y=np.arange(150) % 100), metric='accuracy')
    assert many.y.tolist() == [*range(100), *range(50)]


@pytest.mark.parametrize('dtype', ['i4', 'i8', 'f8'])
@pytest.mark.parametrize('options', [
    'taylornet --epochs 30', 'deep --epochs 30', 'auto --budget 0.05',
    'mlp --epochs 30 --prepare_features'])
def test_times_keep_their_digits(compare, save, arrays, dtype, options):
    # In float32, all of these are one number.
    seconds = 1_700_000_000 + 20 * arrays['y'] + np.arange(150) % 7
    file = save(x=seconds.astype(dtype), edge_index=[[0], [1]])
    result, = compare('--dataset', file, '--runs', 1, '--model',
                      *options.split(), epochs=None)
    assert result['accuracy_mean'] > 95


def test_a_model_that_does_not_centre_gets_the_features_as_they_are(save):
    x = np.linspace(5, 6, 150)[:, None]
    assert np.array_equal(graph_of(save(x=x)).x, x.astype('f4'))


def test_regression_in_any_unit(compare, save, arrays):
    y = 1e9 + 1e4 * (arrays['y'] + 0.1 * arrays['x'][:, 0].astype(float))
    y[::10] = np.nan
    for file, extra in ((save(y=y), []), (save(y=y.round()), ['--metric=r2'])):
        result, = compare('--dataset', file, '--model', 'sage', '--dropout', 0,
                          *extra, epochs=30)
        assert result['metric'] == 'R2'
        assert 85 < result['accuracy_mean'] < 100


def test_several_labels(compare, save, arrays):
    file = save(y=np.c_[arrays['y'] > 0, arrays['y'] < 2])
    for extra, name in (([], 'ROC AUC'), (['--metric=micro_f1'], 'micro-F1')):
        result, = compare('--dataset', file, '--model', 'gcn', *extra,
                          epochs=40)
        assert result['metric'] == name
        assert result['accuracy_mean'] > 95


@pytest.mark.parametrize('model', MODELS)
def test_a_model_reads_edge_weights_or_says_so(model, compare, save, capsys):
    weighted = save(edge_weight=np.arange(450)[:, None] % 7)
    compare('--dataset', weighted, '--model', model)
    assert ('takes no edge_weight' in capsys.readouterr().err) == (
        model in IGNORE_WEIGHTS)
    losses = [training.train_once(
        settings_for(str(file), model, 'own', epochs=3), Path(), 0, 0)[1].loss
        for file in (weighted, save())]
    assert (losses[0] == losses[1]) == (model in IGNORE_WEIGHTS)


def test_an_edge_keeps_its_weight_in_both_directions(save):
    data = graph_of(save(edge_index=[[0, 1, 1], [1, 0, 2]],
                         edge_weight=[3, 3, 5]))
    assert data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert data.edge_weight.tolist() == [3, 3, 5, 5]


def test_repeated_edges_add_up(save):
    edges = [[0, 0, 1, 1, 1], [1, 1, 0, 2, 2]]
    for weights, (near, far) in ((..., (2, 2)), ([1, 2, 1, 4, 5], (3, 9))):
        data = graph_of(save(edge_index=edges, edge_weight=weights))
        matrix = to_dense_adj(data.edge_index, edge_attr=data.edge_weight)[0]
        assert matrix.tolist() == [[0, near, 0], [near, 0, far], [0, far, 0]]


def test_prepared_features_take_gaps_and_no_features(compare, save, arrays):
    x = 1e6 + 1e3 * arrays['x']
    x[::7, 0] = np.nan
    options = ('--model', 'gcn', '--prepare_features')
    result, = compare('--dataset', save(x=x), *options, epochs=30)
    assert result['accuracy_mean'] > 95
    bare = save(x=..., edge_index=np.unique(arrays['edge_index'], axis=1))
    assert graph_of(bare, prepare_features=True).x.shape == (150, 3)


FAULTS = [
    ({'y': ..., 'labels': [1]}, "key 'y' is missing; it has x, .*labels"),
    ({'edge_index': ...}, "key 'edge_index' is missing"),
    ({'x': ...}, "key 'x' is missing.*--prepare_features"),
    ({'val_mask': ...}, "key 'val_mask' is missing"),
    ({'x': np.full((150, 2), np.nan)}, 'NaN.*--prepare_features'),
    ({'x': np.ones((5, 150))}, r"'x' has the shape \[5, 150\], and must be"),
    ({'x': np.ones((150, 2), object)}, "'x' holds Python objects"),
    ({'x': sparse.eye(150).tocsr()}, r'toarray\(\)'),
    ({'x': np.full((150, 2), 'a')}, "'x' must hold real numbers"),
    ({'edge_weight': None}, 'leave out a None'),
    ({'edge_weight': np.ones(3)}, r'must be \[450\]'),
    ({'edge_weight': -np.ones(450)}, 'not negative'),
    ({'edge_index': np.eye(150)}, r'must be \[2, edges\]'),
    ({'edge_index': [[1], [150]]}, 'from 1 to 150.*nodes 0 to 149'),
    ({'edge_index': [[0.5], [np.nan]]}, 'whole numbers'),
    ({'y': 1}, r"'y' has the shape \[\]"),
    ({'y': np.arange(150)}, '150 classes.*--metric r2'),
    ({'y': np.tile([-1, 1], 75)}, 'classes -1 and 1 into 0 and 1'),
    ({'y': np.tile([[-1, 1, 1], [1, -1, 1]], (75, 1))}, 'no 0.* into 0 and 1'),
    ({'y': np.arange(150) % 5 - 2}, 'down to -2.*--metric r2.*-1 for no'),
    ({'y': np.eye(150, 3)}, 'zeros.*--metric accuracy.*--metric roc_auc'),
    *(({'y': np.tile([name, 'mild', 'severe'], 50).astype(kind)},
       f"{name!r}, which may be a class.*rename the class, or write ''")
      for name in ('None', 'nan', '<NA>') for kind in 'US'),
    ({'y': np.full(150, np.nan)}, 'finite labels'),
    ({'train_mask': np.arange(60)}, 'not node numbers'),
    ({'train_mask': np.ones(60)}, r"'train_mask' has the shape \[60\]"),
    ({'train_mask': np.ones(150)}, 'node 60 is in more than one'),
    ({'test_mask': np.zeros(150)}, "no labelled node in its 'test_mask'"),
    ({'val_mask': np.zeros((150, 2)), 'test_mask': np.zeros((150, 3))},
     'different numbers of splits'),
]


@pytest.mark.parametrize('changes, message', FAULTS)
def test_a_fault_is_one_line_before_any_training(changes, message, compare,
                                                 save, monkeypatch):
    monkeypatch.setattr(training.train, 'fit', None)
    file = save(**changes)
    with pytest.raises(SystemExit, match=message) as stop:
        compare('--dataset', 'Digits', file, '--model', 'mlp')
    assert str(stop.value).startswith(f'error: {file}: ')
    assert '\n' not in str(stop.value)


@pytest.mark.parametrize('metric, message', [
    ('roc_auc', 'needs two classes'), ('micro_f1', 'accuracy or roc_auc')])
def test_a_metric_has_to_suit_the_labels(compare, save, metric, message):
    with pytest.raises(SystemExit, match=message):
        compare('--dataset', save(), '--metric', metric)


@pytest.mark.parametrize('spoil, message', [
    (lambda data: b'a,b\n1,2', 'not a whole .npz'),
    (lambda data: data[:-100], 'not a whole .npz'),
    (lambda data: data[:500] + bytes(9) + data[509:], "'x' is damaged")])
def test_a_damaged_file(compare, save, spoil, message):
    file = save()
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        compare('--dataset', file)


def test_a_missing_file(compare):
    with pytest.raises(SystemExit, match='absent.npz: there is no such file'):
        compare('--dataset', 'absent.npz')
    with pytest.raises(SystemExit, match='pcg.npz is missing.*README.md'):
        compare('--dataset', 'pcg')


@pytest.mark.parametrize('name, task, labelled', [
    ('squirrel_filtered', 'multiclass', 2223), ('pcg', 'multilabel', 3233),
    ('us_county', 'regression', 3112), ('USA', 'multiclass', 1190),
    ('Amherst41', 'multiclass', 2032)])
def test_real_graphs(name, task, labelled, real_data):
    root = real_data('Airports', 'usa').parent
    if name in datasets.OWN and not (root / 'Own').is_dir():
        pytest.skip('TGCN_DATA does not hold Own/')
    if name == 'Amherst41':
        real_data('LINKXDataset', 'amherst41')
    data = training.split_graph(settings_for(name, 'gcn', '60/20/20'), root, 0,
                                0)
    assert data.task == task
    assert [int(data[key].sum()) for key in MASKS] == pytest.approx(
        [0.6 * labelled, 0.2 * labelled, 0.2 * labelled], abs=1)
