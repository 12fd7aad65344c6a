import math

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import stochastic_blockmodel_graph

from torch_geometric_tgcn import AdaptiveTaylorConv, TaylorGCN
from torch_geometric_tgcn.train import accuracy, fit, roc_auc
from torch_geometric_tgcn.transforms import GCNMatrix


@pytest.fixture
def data():
    y = torch.arange(120) // 60
    part = torch.arange(120) % 3
    return Data(x=torch.randn(120, 8) + 0.5 * y[:, None], y=y,
                edge_index=stochastic_blockmodel_graph(
                    [60, 60], [[0.1, 0.01], [0.01, 0.1]]),
                train_mask=part == 0, val_mask=part == 1, test_mask=part == 2)


def run(data, **options):
    torch.manual_seed(0)
    model = TaylorGCN(-1, 8, 2, 2, dropout=0.5)
    return model, fit(model, data, **{'epochs': 40, 'lr': 0.1, **options})


def test_keeps_the_best_validation_epoch(data):
    model, history = run(data)
    assert len(history.loss) == len(history.step_seconds) == 40
    assert history.best_epoch < 39
    assert history.best_val_score == max(history.val_score)
    assert not model.training
    logits = model(data.x, data.edge_index)
    loss = torch.nn.functional.cross_entropy(logits[data.val_mask],
                                             data.y[data.val_mask])
    assert loss.item() == pytest.approx(history.val_loss[history.best_epoch])
    assert history.test_score == accuracy(logits[data.test_mask],
                                          data.y[data.test_mask]) > 0.85


def test_test_labels_decide_nothing(data):
    _, first = run(data)
    data.y = torch.where(data.test_mask, 1 - data.y, data.y)
    _, second = run(data)
    assert (first.loss, first.best_epoch) == (second.loss, second.best_epoch)
    assert first.test_score == pytest.approx(1 - second.test_score)


def test_patience(data):
    seen = []
    _, history = run(data, patience=3, on_epoch=seen.append)
    assert len(seen) == len(history.loss) == history.best_epoch + 4


def test_one_of_several_splits(data):
    _, single = run(data)
    for key in ('train_mask', 'val_mask', 'test_mask'):
        data[key] = torch.stack([~data[key], data[key]], 1).to(torch.uint8)
    assert run(data, split=1)[1].loss == single.loss
    with pytest.raises(ValueError, match='holds 2 splits'):
        run(data)


def test_edge_weights_are_used(data):
    _, plain = run(data)
    data.edge_weight = torch.rand(data.num_edges)
    assert run(data)[1].loss != plain.loss


def test_weights_in_edge_attr_have_to_be_claimed(data):
    data.edge_attr = torch.rand(data.num_edges, 1)
    with pytest.raises(ValueError, match='edge_weight = data.edge_attr'):
        run(data)
    passed = run(data, edge_weight=data.edge_attr.flatten())[1]
    data.edge_weight = data.edge_attr
    assert run(data)[1].loss == passed.loss


def test_weights_beside_a_sparse_matrix(data):
    weight = torch.rand(data.num_edges)
    data = ToSparseTensor()(data)
    data.edge_weight = weight
    with pytest.raises(ValueError, match="matrix's values"):
        fit(GCN(8, 8, 2, 2), data)


@pytest.mark.parametrize('label', [-1, -100])
def test_unlabelled_nodes_are_in_no_mask(data, label):
    known = torch.arange(120) % 4 > 0
    without = data.clone()
    for key in ('train_mask', 'val_mask', 'test_mask'):
        without[key] &= known
    data.y[~known] = label
    got, wanted = run(data)[1], run(without)[1]
    got.step_seconds = wanted.step_seconds
    assert got == wanted
    data.y[data.test_mask] = label
    assert run(data)[1].test_score is None


def test_a_graph_that_holds_the_matrix(data):
    def losses(graph, **options):
        torch.manual_seed(0)
        model = TaylorGCN(8, 8, 2, 2, conv=AdaptiveTaylorConv, **options)
        return fit(model, graph, epochs=10, lr=0.1).loss

    ready = GCNMatrix()(data)
    assert losses(ready, normalize=False) == pytest.approx(losses(data), 1e-4)
    for model in (TaylorGCN(8, 8, 2, 2), GCN(8, 8, 2, 2)):
        with pytest.raises(ValueError, match='normalise again'):
            fit(model, ready)


@pytest.mark.parametrize('key, value, error, message', [
    ('val_mask', None, ValueError, 'missing'),
    ('val_mask', torch.zeros(120, dtype=torch.bool), ValueError, 'no node'),
    ('train_mask', torch.arange(9), ValueError, 'index_to_mask'),
    ('test_mask', torch.arange(120), ValueError, 'index_to_mask'),
    ('train_mask', torch.rand(120), ValueError, 'True or False'),
    ('y', torch.full((120, ), -1), ValueError, 'no node that has a label'),
    ('y', torch.arange(120) % 2 * 2 - 1, ValueError, 'classes -1 and 1'),
    ('y', torch.arange(120) % 3, ValueError, 'label 2.*2 outputs'),
    ('edge_index', None, ValueError, 'needs.*a graph'),
    ('y', torch.rand(120), ValueError, 'integer class'),
    ('x', torch.full((120, 8), torch.nan), FloatingPointError, 'finite'),
])
def test_bad_data(data, key, value, error, message):
    data[key] = value
    with pytest.raises(error, match=message):
        run(data)


def test_roc_auc_with_ties():
    logits, y = torch.randint(4, (300, 2)).float(), torch.randint(2, (300, ))
    assert roc_auc(logits, y) == pytest.approx(
        roc_auc_score(y, logits[:, 1] - logits[:, 0]))


def test_roc_auc_in_16_bits():
    logits = torch.tensor([[0.25, 256], [0, 256]], dtype=torch.bfloat16)
    assert roc_auc(logits, torch.tensor([0, 1])) == 1


@pytest.mark.parametrize('metric, reference', [
    (accuracy, lambda y, margin: (y == (margin > 0)).double().mean().item()),
    (roc_auc, roc_auc_score)])
def test_metrics_score_the_labelled_nodes(metric, reference):
    logits, y = torch.randn(90, 2), torch.randint(-1, 2, (90, ))
    wanted = reference(y[y >= 0], (logits[:, 1] - logits[:, 0])[y >= 0])
    for form in (y, y[:, None], y.float()):
        assert metric(logits, form) == pytest.approx(wanted)
    logits[y.argmax(), 1] = torch.nan
    assert math.isnan(metric(logits, y))


@pytest.mark.parametrize('metric', [accuracy, roc_auc])
@pytest.mark.parametrize('shape, y, message', [
    ((3, 2), [0, 1, 2], 'label 2'), ((3, 2), [1], 'shapes'),
    ((3, ), [0, 1, 1], 'shapes'), ((2, 2), [[1, 0], [0, 1]], 'shapes'),
    ((2, 2), [-1, -1], 'No node'), ((2, 2), [0, 0.5], 'whole numbers')])
def test_metrics_refuse_labels_that_do_not_fit(metric, shape, y, message):
    with pytest.raises(ValueError, match=message):
        metric(torch.randn(shape), torch.tensor(y))
