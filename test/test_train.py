import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

from torch_geometric_tgcn import TaylorGCN
from torch_geometric_tgcn.train import accuracy, fit, roc_auc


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


@pytest.mark.parametrize('key, value, error, message', [
    ('val_mask', None, ValueError, 'missing'),
    ('val_mask', torch.zeros(120, dtype=torch.bool), ValueError, 'no node'),
    ('train_mask', torch.arange(9), ValueError, 'index_to_mask'),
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
