"""Hooks, subclasses and PyG's containers."""
import pytest
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import (
    GAE,
    HeteroConv,
    MessagePassing,
    Sequential,
    global_add_pool,
    to_hetero,
)
from torch_geometric.utils import stochastic_blockmodel_graph

import torch_geometric_tgcn as tgcn
from reference import (
    assert_near,
    awkward_graph,
    dense_matrix,
    dense_output,
    expected,
    make_layer,
)


@pytest.mark.parametrize('stage', ['propagate', 'message', 'aggregate',
                                   'message_and_aggregate'])
@pytest.mark.parametrize('hook', ['forward_hook', 'forward_pre_hook'])
def test_hooks_fire_once_for_each_hop(kind, stage, hook):
    x, *graph = awkward_graph()
    layer, calls = make_layer(kind), []
    assert isinstance(layer, MessagePassing)
    wanted = expected(layer, x, *graph)
    if stage == 'message_and_aggregate':  # As in `GCNConv`: sparse input only.
        graph = [torch.sparse_coo_tensor(graph[0].flip(0), graph[1], (6, 6))]
    layer(x, *graph)
    handle = getattr(layer, f'register_{stage}_{hook}')(
        lambda *_: calls.append(1))
    assert_near(layer(x, *graph), wanted)
    handle.remove()
    layer(x, *graph)
    assert len(calls) == layer.num_hops


def test_hooks_see_the_callers_edges(kind):
    inputs, seen = awkward_graph(), []
    layer = make_layer(kind)
    layer.register_propagate_forward_pre_hook(
        lambda _, arguments: seen.append(arguments[0]))
    layer(*inputs)
    assert torch.equal(seen[0], inputs[1])


class Message:
    def message(self, x_j, edge_weight):
        return 2 * edge_weight.view(-1, 1) * x_j


class Aggregate:
    def aggregate(self, inputs, index, ptr=None, dim_size=None):
        return 2 * super().aggregate(inputs, index, ptr, dim_size)


class Update:
    def update(self, inputs):
        return 2 * inputs


class Propagate:
    def propagate(self, edge_index, size=None, **kwargs):
        return 2 * MessagePassing.propagate(self, edge_index, size, **kwargs)


@pytest.mark.parametrize('doubling', [Message, Aggregate, Update, Propagate])
def test_overrides_are_used(kind, doubling, monkeypatch):
    parent = type(make_layer(kind))
    name = doubling.__name__.lower()
    child = type(f'{doubling.__name__}{kind}', (doubling, parent),
                 {name: getattr(doubling, name)})
    monkeypatch.setattr(tgcn, parent.__name__, child)
    layer = make_layer(kind, matrix='adjacency')
    monkeypatch.undo()

    x, *graph = awkward_graph()
    A = dense_matrix('adjacency', *graph, 6)
    assert_near(layer(x, *graph), dense_output(layer, x, 2 * A, A.sum(dim=1)))


def test_sequential(kind):
    layer, inputs = make_layer(kind), awkward_graph()
    model = Sequential('x, e, w', [(layer, 'x, e, w -> x'), torch.nn.ReLU()])
    assert_near(model(*inputs), expected(layer, *inputs).relu())


CITES, CITED = ('paper', 'cites', 'paper'), ('paper', 'cited', 'paper')


def test_hetero_conv(kind):
    x, edge_index, weight = awkward_graph()
    layers = {CITES: make_layer(kind), CITED: make_layer(kind)}
    edges = {CITES: edge_index, CITED: edge_index.flip(0)}
    out = HeteroConv(layers)({'paper': x}, edges,
                             edge_weight_dict={CITES: weight, CITED: weight})
    assert_near(out['paper'], sum(expected(layers[key], x, edges[key], weight)
                                  for key in edges))


class Wrapper(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def test_to_hetero(kind):
    x, edge_index, _ = awkward_graph()
    edges = {CITES: edge_index, CITED: edge_index.flip(0)}
    model = to_hetero(Wrapper(make_layer(kind)), (['paper'], list(edges)))
    assert_near(model({'paper': x}, edges)['paper'],
                sum(expected(model.conv['__'.join(key)], x, edges[key])
                    for key in edges))


def test_to_hetero_on_the_model():
    x, edge_index, _ = awkward_graph()
    model = to_hetero(tgcn.TaylorGCN(3, 4, 2, dropout=0.5, input_dropout=0.5),
                      (['paper'], [CITES])).eval()
    first, second = (conv['__'.join(CITES)] for conv in model.convs)
    assert_near(model({'paper': x}, {CITES: edge_index})['paper'],
                expected(second, expected(first, x, edge_index).relu(),
                         edge_index))


def test_gae_predicts_links(kind):
    edges = stochastic_blockmodel_graph([15] * 4, 0.6 * torch.eye(4))
    held_out = (edges[0] + edges[1]) % 5 == 0
    train = edges[:, ~held_out]
    # On pure noise, Type 3 would learn each node's own features by heart.
    x = torch.randn(60, 16) + torch.eye(4, 16).repeat_interleave(15, dim=0)
    model = GAE(make_layer(kind, 16, 8, 60))
    model.reset_parameters()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in range(60):
        optimizer.zero_grad()
        loss = model.recon_loss(model.encode(x, train), train)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-10:]) < sum(losses[:10])
    across = torch.stack([torch.arange(60), torch.arange(60).roll(15)])
    assert model.test(model.encode(x, train), edges[:, held_out],
                      across)[0] > 0.85


@pytest.mark.parametrize('conv', [
    tgcn.TaylorConv, tgcn.SharedTaylorConv, tgcn.FullTaylorConv,
    tgcn.AdaptiveTaylorConv
])
def test_classifies_mutag(conv, real_data):
    from torch_geometric.datasets import TUDataset
    dataset = TUDataset(real_data('TUDataset', 'MUTAG'), 'MUTAG').shuffle()
    model = tgcn.TaylorGCN(7, 32, 2, 2, conv=conv)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def logits(batch):
        return global_add_pool(model(batch.x, batch.edge_index), batch.batch)

    for _ in range(25):
        for batch in DataLoader(dataset[:128], batch_size=32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(batch),
                                              batch.y).backward()
            optimizer.step()
    batch, = DataLoader(dataset[128:], batch_size=60)
    majority = batch.y.bincount().max()
    assert (logits(batch).argmax(dim=1) == batch.y).sum() > majority


@pytest.mark.parametrize('change', ['replace', 'hook'])
def test_a_changed_lin_sees_the_features(change):
    x, edge_index, weight = awkward_graph()
    layer = tgcn.TaylorConv(3, 8)
    if change == 'replace':
        layer.lin = torch.nn.Linear(3, 8)
    else:
        layer.lin.register_forward_hook(lambda _, __, out: out.relu())
    assert_near(
        layer(x, edge_index, weight),
        dense_matrix('gcn', edge_index, weight, 6).float() @ layer.lin(x))
