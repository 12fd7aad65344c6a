"""Which labels can reach an output."""
import pytest
import torch
from torch_geometric.data import Data

from torch_geometric_tgcn import NodeClassifier
from torch_geometric_tgcn.predict.aggregates import Aggregates, GraphInputs
from torch_geometric_tgcn.predict.features import Features
from torch_geometric_tgcn.predict.graph import Graph
from torch_geometric_tgcn.predict.labels import Labels
from torch_geometric_tgcn.predict.trainer import Trainer
from towns import TASKS, answers, changed, quick, towns


@pytest.mark.parametrize('task', TASKS)
@pytest.mark.parametrize('deleted', ['val_mask', 'train_mask', 'test_mask'])
def test_no_other_label_changes_any_output(task, deleted):
    hidden = towns().test_mask
    data = changed(towns(task), **{deleted: None})
    other = data.clone()
    other.y[hidden] = 77
    first, second = (quick(task).fit(graph) for graph in (data, other))
    assert first.summary() == second.summary()
    assert answers(first, data).equal(answers(second, other))


def test_without_masks_only_the_labels_of_the_fit_are_read():
    truth = towns()
    data = Data(truth.x, truth.edge_index,
                y=truth.y.masked_fill(truth.test_mask, -1))
    model = quick().fit(data)
    read, unread = (answers(model, data, read_labels=flag)
                    for flag in (True, False))
    assert not read.equal(unread)
    assert answers(model, changed(data, y=truth.y)).equal(read)
    for y in (None, torch.full((300, ), -1)):
        assert answers(model, changed(data, y=y)).equal(unread)


@pytest.fixture(scope='module')
def unmasked():
    """A model that has only its neighbours' labels to go by, and its graph."""
    truth = towns()
    data = Data(edge_index=truth.edge_index, num_nodes=300,
                y=truth.y.masked_fill(truth.test_mask, -1))
    return quick(budget=0.2).fit(data), data


@pytest.mark.parametrize('edit', ['corrected', 'deleted', 'moved', 'inserted'])
def test_after_an_edit_the_user_says_which_labels_to_read(edit, unmasked):
    model, data = unmasked
    data = changed(data, truth=towns().y)
    if edit == 'corrected':
        data.y[0] = 1
    elif edit == 'inserted':
        data = Data(edge_index=data.edge_index + 1, num_nodes=301, **{
            key: torch.cat([torch.tensor([-1]), data[key]])
            for key in ('y', 'truth')})
    else:
        data = data.subgraph(torch.randperm(300) if edit == 'moved' else
                             torch.arange(1, 300))
    for call in (model.predict, model.score):
        with pytest.raises(ValueError, match='train_mask.*read_labels=False'):
            call(data)
    model.predict(data, read_labels=False)
    data.train_mask = data.y >= 0
    is_right = model.predict(data) == data.truth
    assert is_right[~data.train_mask].float().mean() > 0.9


def test_without_masks_only_new_labels_are_scored(unmasked):
    (model, data), truth = unmasked, towns()
    truth.y[-20:] = 7  # No prediction can be right here.
    for flag in (True, False):
        is_right = model.predict(data, read_labels=flag) == truth.y
        assert model.score(changed(data, y=truth.y), read_labels=flag) == (
            pytest.approx(is_right[truth.test_mask].float().mean()))
        with pytest.raises(ValueError, match='none is left to score'):
            model.score(data, read_labels=flag)


def test_another_graph_with_the_same_labels_is_scored_without_them(unmasked):
    model, data = unmasked
    other = changed(data, edge_index=towns(seed=1).edge_index)
    is_right = model.predict(changed(other, y=None)) == data.y
    assert model.score(other, read_labels=False) == pytest.approx(
        is_right[data.y >= 0].float().mean())
    with pytest.raises(ValueError, match='none is left to score'):
        model.score(other)


@pytest.mark.parametrize('task', TASKS)
def test_without_a_test_mask_the_other_masks_are_left_out(task):
    data = towns(task)
    model = quick(task).fit(data)
    assert model.score(changed(data, test_mask=None)) == model.score(data)


@pytest.mark.parametrize('edit', [
    lambda data: data,
    lambda data: changed(data, x=data.x.double().to_sparse()),
    lambda data: changed(data, x=data.x + 0.1),
    lambda data: changed(data, y=data.y.roll(1)),
    lambda data: changed(data, edge_index=data.edge_index[:, 9:]),
    lambda data: changed(data, x=-data.x, edge_index=data.edge_index[:, 9:]),
], ids=['nothing', 'layout', 'features', 'labels', 'edges', 'both'])
def test_a_new_split_cannot_test_on_the_nodes_of_the_fit(edit, tmp_path):
    data = towns()
    quick().fit(data).save(tmp_path / 'model')
    for key in ('train_mask', 'val_mask', 'test_mask'):
        data[key] = data[key].roll(10)
    with pytest.raises(ValueError, match='learnt from 10 of the nodes'):
        NodeClassifier.load(tmp_path / 'model').score(edit(data))


def test_later_labels_of_the_same_nodes_are_scored_on_request():
    data = towns()
    model = quick().fit(data)
    later = changed(data, y=data.y.where(torch.rand(300) < 0.8, 0),
                    train_mask=data.test_mask, test_mask=data.train_mask)
    is_right = model.predict(later) == later.y
    assert model.score(later, new_labels=True) == pytest.approx(
        is_right[later.test_mask].float().mean())


def test_masks_that_move_with_their_rows_keep_the_score():
    data = towns()
    model = quick(budget=0.1).fit(data)
    assert model.score(data.subgraph(torch.randperm(300))) == model.score(data)


@pytest.mark.parametrize('task', ['classes', 'numbers'])
def test_a_validation_label_trains_nothing_and_answers_only_others(
        task, monkeypatch):
    data, seen = towns(task, size=450), []
    other, node = data.clone(), int(data.val_mask.nonzero()[0])
    other.y[node] = other.y[node + 1]

    def mixture(self, metric, mixture=Trainer.mixture):
        seen.append({name: trial for name, (trial, _) in self.trials.items()})
        return mixture(self, metric)

    # The mean label and the units are those of all known labels.
    for kind, name in ((Labels, 'prior'), (Aggregates, 'measure')):
        monkeypatch.setattr(kind, name, once(getattr(kind, name)))
    monkeypatch.setattr(Trainer, 'mixture', mixture)
    monkeypatch.setattr(Trainer, '_is_worth_a_try', lambda *_: True)
    for graph in (data, other):
        quick(task).fit(graph)
    assert 'deep+labels' in seen[0]
    for first, second in zip(*(run.values() for run in seen), strict=True):
        for before, after in zip(first.snapshots[0], second.snapshots[0],
                                 strict=True):
            assert all(before[key].equal(after[key]) for key in before)
        before, after = first.logits[0], second.logits[0]
        assert before[:, 0].equal(after[:, 0])
        if first.recipe.network != 'boosting':  # A tree may not notice.
            assert before.equal(after) != first.recipe.reads_labels


def once(function):
    results = []

    def first_result(*args):
        results.append(function(*args))
        return results[0]

    return first_result


def test_no_node_reads_its_own_label():
    data = towns()
    model = quick().fit(data)
    before = answers(model, data)
    for node in (3, 160):
        other = data.clone()
        other.y[node] = (other.y[node] + 1) % 3
        after = answers(model, other)
        assert after[node].equal(before[node]) and not after.equal(before)


def test_no_rounding_error_tells_a_stars_centre_its_label():
    leaves = torch.arange(40, 320)
    data = Data(edge_index=torch.stack([leaves % 40, leaves]), num_nodes=320,
                edge_weight=torch.rand(280),
                y=torch.randn(320).where(torch.arange(320) < 40, torch.nan))
    graph, labels = Graph.of(data), Labels.of(data, 320, None, True, 0)
    features = Features.measure(None, graph)
    x = features(None, graph)
    aggregates = Aggregates.measure(x, features, graph, labels, 20)
    means = GraphInputs(x, graph, x.device, aggregates).label_means(
        labels.targets.task, labels.y, labels.nodes)[0]
    assert (means - means[0]).abs().max() < 1e-10


@pytest.mark.parametrize('task, shape, size, chance', [
    ('classes', 'star', 300, 0.5), ('number', 'star', 300, 0),
    ('classes', 'clique', 200, 0.5), ('classes', 'clique', 40, 0.6)])
def test_nodes_with_the_same_neighbours_cannot_work_out_their_labels(
        task, shape, size, chance):
    nodes = torch.arange(size)
    edges = (torch.stack([0 * nodes, nodes]) if shape == 'star' else
             torch.combinations(nodes).t())
    y = torch.randint(2, (size, )) if task == 'classes' else torch.randn(size)
    model = quick(task, directed=False).fit(Data(edge_index=edges, y=y))
    assert model.val_score_ < chance + 0.1


def test_labels_can_be_kept_out_altogether():
    data = towns()
    model = quick(read_labels=False).fit(data)
    assert '+labels' not in model.summary()
    assert answers(model, data).equal(answers(model, changed(data, y=None)))
