"""Saved predictors."""
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn import NodeClassifier, NodeRegressor, files
from towns import TASKS, answers, quick, shop, towns

CHECKPOINTS = Path(__file__).parents[1] / 'checkpoints'


@pytest.fixture(scope='module')
def model():
    return quick().fit(towns())


@pytest.mark.parametrize('task', TASKS)
def test_a_file_gives_the_same_predictor(task, tmp_path):
    data = towns(task)
    model = quick(task, seed=np.int64(2), directed=False).fit(data)
    model.save(tmp_path / 'new folder' / 'modèle')
    opened = type(model).load(str(tmp_path / 'new folder' / 'modèle'))
    assert answers(opened, data).equal(answers(model, data))
    assert opened.predict(data).dtype == model.predict(data).dtype
    assert opened.summary() == model.summary() and opened.seed == 2
    assert opened.get_params() == {**model.get_params(), 'progress_bar': True}


def test_a_new_process_gives_the_same_predictions(model, tmp_path):
    model.save(tmp_path / 'model')
    torch.save(towns().to_dict(), tmp_path / 'graph')
    subprocess.run([sys.executable, '-c', """if True:
        import sys, torch
        from torch_geometric.data import Data
        from torch_geometric_tgcn import NodeClassifier
        torch.set_num_threads(1)
        model, graph, out = (f'{sys.argv[1]}/{name}'
                             for name in ('model', 'graph', 'out'))
        data = Data(**torch.load(graph))
        torch.save(NodeClassifier.load(model).predict_proba(data), out)
        """, tmp_path], check=True)
    assert torch.load(tmp_path / 'out').equal(answers(model, towns()))


def assert_as_stored(model, graph, wanted, **options):
    found = answers(model, Data(**graph), **options)
    assert ((found - wanted).abs() <= 1e-4 * wanted.std(dim=0)).all()


@pytest.mark.parametrize('name, kind', [('classifier', NodeClassifier),
                                        ('regressor', NodeRegressor),
                                        ('regressor_v2', NodeRegressor),
                                        ('classifier_v3', NodeClassifier),
                                        ('regressor_v3', NodeRegressor)])
def test_a_file_of_each_version_predicts_as_it_did(name, kind):
    opened = kind.load(CHECKPOINTS / f'{name}.safetensors')
    stored = torch.load(CHECKPOINTS / f'{name}_graph.pt')
    for read_labels, wanted in stored['answers'].items():
        assert_as_stored(opened, stored['graph'], wanted,
                         read_labels=read_labels)


def test_a_file_for_tables_predicts_as_it_did():
    nodes, edges = shop()
    found = NodeClassifier.load(CHECKPOINTS / 'tables_v3.safetensors'
                                ).predict_proba(nodes, edges=edges)
    assert list(found) == ['basic', 'café', 'gold']
    assert np.allclose(found, torch.load(CHECKPOINTS / 'tables_v3_answers.pt'),
                       atol=1e-4)


def test_a_file_from_before_the_intervals_says_that_it_has_none():
    old = NodeRegressor.load(CHECKPOINTS / 'regressor_v2.safetensors')
    graph = torch.load(CHECKPOINTS / 'regressor_v2_graph.pt')['graph']
    assert f'r2 {old.val_score_:.4f}' in old.summary()
    assert not hasattr(old, 'val_interval_')
    with pytest.raises(ValueError, match='Fit it again'):
        old.predict_interval(Data(**graph))


def test_version_1_reads_edges_as_it_did_also_when_saved_again(tmp_path):
    graph = torch.load(CHECKPOINTS / 'classifier_graph.pt')['graph']
    old = NodeClassifier.load(CHECKPOINTS / 'classifier.safetensors')
    old.save(tmp_path / 'again')
    edges = graph['edge_index']
    ordered = edges.sort(dim=0).values
    for model in (old, NodeClassifier.load(tmp_path / 'again')):
        for given, read in [(torch.cat([edges, edges[:, :400]], 1), edges),
                            (ordered, to_undirected(ordered))]:
            assert_as_stored(
                model, {**graph, 'edge_index': given},
                answers(old, Data(**{**graph, 'edge_index': read})))
        with pytest.raises(ValueError, match='The fit learnt from'):
            model.score(Data(**{**graph, 'train_mask': graph['test_mask'],
                                'test_mask': graph['train_mask']}))


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    def half_written(tensors, file, metadata):
        file.write_bytes(b'half')
        raise OSError('No space left on device')

    (tmp_path / 'model').write_bytes(b'old')
    monkeypatch.setattr(files, 'save_file', half_written)
    with pytest.raises(OSError, match='No space'):
        model.save(tmp_path / 'model')
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b'old']


def test_a_wrong_file_names_the_cause(model, tmp_path):
    file = tmp_path / 'model'
    model.save(file)
    with pytest.raises(ValueError, match="'NodeClassifier.load'"):
        NodeRegressor.load(file)
    whole, tensors = file.read_bytes(), load_file(file)
    with safe_open(file, 'pt') as opened:
        metadata = opened.metadata()
    file = tmp_path / 'other'
    for write, message in [
        (lambda: file.write_bytes(whole[:-9]), 'cut short'),
        (lambda: torch.save({}, file), 'no safetensors file'),
        (lambda: save_file(tensors, file), 'holds no predictor'),
        (lambda: save_file(tensors, file, {**metadata, 'version': '4'}),
         'Upgrade'),
        (lambda: file.write_bytes(whole[:-900] + bytes(900)), 'checksum'),
        (lambda: save_file({'x': torch.ones(1)}, file, metadata), 'damaged'),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            NodeClassifier.load(file)
