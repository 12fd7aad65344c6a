import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch_geometric.nn import GAT, GCN, GraphSAGE
from torch_geometric.transforms import ToSparseTensor

from reference import assert_near
from torch_geometric_tgcn import AdaptiveTaylorConv, TaylorGCN
from torch_geometric_tgcn.train import Consistency, accuracy, fit
from torch_geometric_tgcn.transforms import GCNMatrix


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
    loss = cross_entropy(logits[data.val_mask], data.y[data.val_mask])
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


def test_a_model_gets_nothing_that_it_says_it_ignores(data):
    def losses(**inputs):
        torch.manual_seed(0)
        return fit(GraphSAGE(8, 8, 2, 2), data, epochs=3, **inputs).loss

    wanted, values = losses(), torch.rand(data.num_edges)
    assert losses(edge_weight=torch.ones_like(values)) == wanted
    with pytest.raises(ValueError, match="'GraphSAGE' ignores 'edge_attr'"):
        losses(edge_attr=values)
    fit(GAT(8, 8, 2, 2, edge_dim=1), data, epochs=1, edge_attr=values)
    data.edge_weight = values
    with pytest.raises(ValueError, match="pass 'edge_weight=None'"):
        losses()
    assert losses(edge_weight=None) == wanted


@pytest.mark.parametrize('other', ['train_mask', 'val_mask'])
def test_test_nodes_are_in_no_other_mask(data, other):
    data.test_mask |= data[other] & (torch.arange(120) < 6)
    with pytest.raises(ValueError, match='shares 2 labelled nodes'):
        run(data)
    data.y[:6] = -1
    assert run(data)[1].test_score > 0.85


def test_the_padding_of_a_node_type_is_no_number(data):
    data.node_type, data.y = data.y, torch.arange(120).where(data.y == 0, -1)
    with pytest.raises(ValueError, match='all nodes of the type 1'):
        fit(TaylorGCN(8, 8, 2, 1), data, task='regression')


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
    ('y', torch.rand(120), ValueError, "'regression' needs an output"),
    ('y', torch.arange(7), ValueError, 'integer class'),
    ('y', [0, 1] * 60, ValueError, 'dense tensor'),
    ('x', torch.full((120, 8), torch.nan), FloatingPointError, 'finite'),
])
def test_bad_data(data, key, value, error, message):
    data[key] = value
    with pytest.raises(error, match=message):
        run(data)


@pytest.mark.parametrize('options, message', [
    ({'epochs': 0}, 'epochs'), ({'eval_every': 0}, 'eval_every'),
    ({'task': 'binary'}, 'Choose one of multiclass'),
    ({'loss': 'mse'}, "'loss' must be a function"),
    ({'metric': 'auc'}, "'metric' must be a function"),
    ({'consistency': 1.0}, "a 'Consistency'"),
    ({'consistency': Consistency(), 'task': 'regression'}, 'one class'),
    ({'label_share': 1}, 'below 1'),
    ({'label_share': 0.5, 'y': None}, 'Drop one'),
    ({'schedule': ReduceLROnPlateau}, 'by the epoch')])
def test_bad_options(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(data, **options)


@pytest.mark.parametrize('consistency', [None, Consistency(2, 0.3, 3)])
def test_is_a_plain_loop(data, consistency):
    def loss(out, y):
        return cross_entropy(out, y, label_smoothing=0.1)

    def schedule(optimizer):
        return StepLR(optimizer, 2, 0.5)

    torch.manual_seed(0)
    model = TaylorGCN(8, 8, 2, 2, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    scheduler, wanted = schedule(optimizer), []
    for _ in range(6):
        optimizer.zero_grad()
        outs = [model(data.x, data.edge_index)
                for _ in range(3 if consistency else 1)]
        total = sum(loss(out[data.train_mask], data.y[data.train_mask])
                    for out in outs) / len(outs)
        total = total + (consistency(outs) if consistency else 0)
        total.backward()
        optimizer.step()
        scheduler.step()
        wanted.append(total.item())

    torch.manual_seed(0)
    history = fit(TaylorGCN(8, 8, 2, 2, dropout=0.5), data, epochs=6,
                  loss=loss, schedule=schedule, consistency=consistency)
    assert history.loss == pytest.approx(wanted, 1e-5)


def test_evaluation_every_few_epochs(data):
    each, few = run(data)[1], run(data, eval_every=7)[1]
    due = [0, 7, 14, 21, 28, 35, 39]
    assert few.loss == each.loss
    assert few.val_loss == [each.val_loss[max(i for i in due if i <= epoch)]
                            for epoch in range(40)]
    assert few.best_epoch == max(
        due, key=lambda i: (each.val_score[i], -each.val_loss[i]))
    patient = run(data, eval_every=7, patience=3)[1]
    assert len(patient.loss) == patient.best_epoch + 8


def test_ctrl_c_leaves_the_best_weights(data):
    def interrupt(out, y):
        if model.training and len(seen) == 30:
            raise KeyboardInterrupt
        return cross_entropy(out, y)

    wanted, history = run(data, epochs=30)
    torch.manual_seed(0)
    model, seen = TaylorGCN(-1, 8, 2, 2, dropout=0.5), []
    with pytest.raises(KeyboardInterrupt):
        fit(model, data, lr=0.1, loss=interrupt, on_epoch=seen.append)
    assert seen[0].best_epoch == history.best_epoch < 29
    assert not model.training
    torch.testing.assert_close(model.state_dict(), wanted.state_dict())


def test_trains_on_the_graph_that_inference_reads(data):
    data.edge_weight = torch.rand(data.num_edges)
    both = ToSparseTensor(remove_edge_index=False)(data)
    both.edge_index = both.edge_index.roll(1, 1) // 2
    model, history = run(both)
    assert history.loss == run(ToSparseTensor()(data))[1].loss
    assert_near(
        cross_entropy(model.inference(both)[data.val_mask],
                      data.y[data.val_mask]),
        torch.tensor(history.val_loss[history.best_epoch]))


def test_weights_in_the_call_belong_to_edge_index(data):
    weight = torch.rand(data.num_edges)
    both = ToSparseTensor(remove_edge_index=False)(data)
    data.edge_index, data.edge_weight = both.edge_index, weight
    assert run(both, edge_weight=weight)[1].loss == run(data)[1].loss
    assert 'adj_t' in both
