from itertools import pairwise

import pytest
import torch
from torch.nn.utils import prune
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GCN, GCNConv
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import to_torch_csr_tensor

import torch_geometric_tgcn as tgcn
from pretend_device import (
    DEVICE,
    as_cuda,
    capturing,
    on_pretend_device,
    recording,
)
from reference import assert_near, awkward_graph, expected, random_graph
from torch_geometric_tgcn import TaylorGCN, transforms
from torch_geometric_tgcn.nn.models import trimming

CONVS = [(tgcn.TaylorConv, {'alpha': 0.3}, 2),
         (tgcn.NodeTaylorConv, {'num_nodes': 6, 'beta': torch.rand(6)}, 2),
         (tgcn.SharedTaylorConv, {'K': 3}, 6),
         (tgcn.FullTaylorConv, {'K': 2}, 4),
         (tgcn.AdaptiveTaylorConv, {'beta': 0.2}, 2)]


@pytest.mark.parametrize('conv, options, hops', CONVS)
def test_is_equation_35(conv, options, hops):
    x, *graph = awkward_graph()
    model = TaylorGCN(3, 5, 2, 4, conv=conv, matrix='random_walk',
                      dropout=0.5, input_dropout=0.5, **options).eval()
    assert isinstance(model, BasicGNN)
    assert model.num_hops == hops
    hidden = expected(model.convs[0], x, *graph, 'random_walk').relu()
    wanted = expected(model.convs[1], hidden, *graph, 'random_walk')
    assert_near(model(x, *graph), wanted)
    assert_near(model(x.to_sparse_csr(), *graph), wanted)
    assert_near(torch.jit.script(model)(x, *graph), wanted)


@pytest.mark.parametrize('options', [
    {}, {'jk': 'cat', 'norm': 'batch_norm'},
    {'jk': 'max', 'norm': 'graph_norm', 'act': 'elu', 'act_first': True}])
def test_equals_pyg_gcn(options):
    x, edge_index, _ = random_graph(20, 50)
    ours, theirs = TaylorGCN(3, 5, 3, 4, **options), GCN(3, 5, 3, 4, **options)
    assert not ours.load_state_dict(theirs.state_dict(), False).unexpected_keys
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    batch = torch.arange(20) // 10
    assert_near(ours(x, edge_index, batch=batch),
                theirs(x, edge_index, batch=batch))


def test_passes_node_ids_on():
    x, edge_index, edge_weight = awkward_graph()
    model = TaylorGCN(3, 5, 2, conv=tgcn.NodeTaylorConv, num_nodes=6,
                      beta=torch.randn(6))
    n_id = torch.randperm(6)
    assert_near(model(x[n_id], n_id.argsort()[edge_index], edge_weight,
                      n_id=n_id), model(x, edge_index, edge_weight)[n_id])


def test_passes_degrees_on():
    x, edge_index, _ = awkward_graph()
    model = TaylorGCN(3, 5, 1, conv=tgcn.AdaptiveTaylorConv, normalize=False)
    model.convs[0].gate.out_weight.data.normal_()
    degree = torch.rand(6)
    assert_near(model(x, edge_index, degree=degree),
                model.convs[0](x, edge_index, degree=degree))


def test_input_dropout_acts_in_training_only():
    x, edge_index, _ = awkward_graph()
    model = TaylorGCN(3, 5, 1, input_dropout=1.0)
    assert not model(x, edge_index).any()
    assert model.eval()(x, edge_index).any()


@pytest.mark.parametrize('options, message', [({
    'num_layers': 0
}, 'num_layers'), ({
    'input_dropout': 2
}, 'input_dropout'), ({
    'conv': tgcn.TaylorProp
}, 'feature weights'), ({
    'conv': 'type1'
}, 'conv')])
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TaylorGCN(3, 5, **{'num_layers': 2, **options})


def test_other_layers_and_integer_features_are_named():
    with pytest.raises(ValueError, match='Taylor layer'):
        TaylorGCN(3, 5, 2, conv=GCNConv)
    x, edge_index, _ = awkward_graph()
    with pytest.raises(ValueError, match='floating-point'):
        TaylorGCN(3, 5, 2, input_dropout=0.5)(x.long(), edge_index)


NODES, EDGES = [3, 5, 8, 9, 10, 11, 12], [9, 15, 24, 27, 30, 33]


def sample(hops=6):
    """Laid out as a loader's: by hop, with some edges back to known nodes."""
    sources, targets, end = [], [], 0
    for size, new in pairwise(NODES[:hops + 1]):
        start, end = end, end + size
        targets.append(torch.arange(start, end).repeat_interleave(3))
        drawn = torch.cat([torch.arange(end, end + new),
                           torch.randint(end + new, (3 * size - new, ))])
        sources.append(drawn[torch.randperm(3 * size)])
    edge_index = torch.stack([torch.cat(sources), torch.cat(targets)])
    return (torch.randn(sum(NODES[:hops + 1]), 3), edge_index,
            torch.rand(edge_index.size(1)) + 0.5)


def assert_seeds_are_exact(model, x, *graph, trims=True, **inputs):
    """Compares outputs and gradients with those of the whole sample."""
    seen = []
    model.act.register_forward_hook(lambda _, x, out: seen.append(out))
    leaves = [value for value in (x, *graph, *model.parameters())
              if value is not None and value.requires_grad]
    out = model(x, *graph, num_sampled_nodes_per_hop=NODES,
                num_sampled_edges_per_hop=EDGES, **inputs)
    assert (seen[-1].size(-2) < x.size(-2)) == trims
    wanted = model(x, *graph, **inputs)[..., :3, :]
    assert out.shape == wanted.shape
    assert_near(out, wanted)
    grad = torch.randn_like(out)
    for found, whole in zip(*(
            torch.autograd.grad(y, leaves, grad, materialize_grads=True)
            for y in (out, wanted)), strict=True):
        assert_near(found, whole)


@pytest.mark.parametrize('conv, options', [
    (tgcn.TaylorConv, {'alpha': 0.3}),
    (tgcn.NodeTaylorConv, {'num_nodes': 58, 'beta': torch.rand(58)}),
    (tgcn.SharedTaylorConv, {'K': 2}), (tgcn.FullTaylorConv, {'K': 2}),
    (tgcn.FullTaylorConv, {'K': 0}), (tgcn.AdaptiveTaylorConv, {})])
@pytest.mark.parametrize('matrix, is_learned', [
    ('gcn', False), ('gcn', True), ('laplacian', False)])
def test_trimming_changes_no_seed(conv, options, matrix, is_learned):
    x, edge_index, weight = sample()
    model = TaylorGCN(3, 5, 3, 4, conv=conv, matrix=matrix, **options)
    for name, parameter in model.named_parameters():
        if 'gate' in name or 'bias' in name:
            parameter.data.normal_()
    assert_seeds_are_exact(model.double(), x.double().requires_grad_(),
                           edge_index,
                           weight.double().requires_grad_(is_learned))


@pytest.mark.parametrize('options, training, trims', [
    ({'jk': 'cat'}, True, True), ({'jk': 'lstm'}, True, True),
    ({'norm': 'batch_norm'}, False, True),
    ({'norm': 'layer_norm', 'norm_kwargs': {'mode': 'node'}}, True, True),
    ({'matrix': transforms.PageRankMatrix(top_k=2)}, True, True),
    ({'norm': 'batch_norm', 'jk': 'max'}, True, False),
    ({'norm': 'layer_norm'}, False, False),
    ({'norm': 'graph_norm'}, False, False),
    ({'matrix': 'pagerank'}, True, False)])
def test_trimming_stops_where_seeds_read_all_rows(options, training, trims):
    x, edge_index, _ = sample()
    model = TaylorGCN(3, 5, 3, 4, **options).train(training).double()
    assert_seeds_are_exact(model, x.double(), edge_index, trims=trims)


def test_trimming_takes_any_input():
    x, edge_index, weight = sample()
    order = torch.randperm(len(weight))
    for inputs, options in [
        ((x, edge_index[:, order].int(), weight[order]), {}),
        ((x, torch.cat([edge_index, edge_index.flip(0)], 1)), {}),
        ((x, edge_index.flip(0), weight), {'flow': 'target_to_source'}),
        ((x, to_torch_csr_tensor(edge_index.flip(0), weight, len(x))), {}),
        ((x, edge_index[:, :0]), {}),
        ((x.to_sparse_csr(), edge_index), {}),
        ((torch.stack([x, -x]), edge_index), {}),
    ]:
        assert_seeds_are_exact(TaylorGCN(3, 5, 3, **options), *inputs)


def test_trimming_passes_node_ids_and_degrees_on():
    model = TaylorGCN(3, 5, 3, conv=tgcn.NodeTaylorConv, num_nodes=99,
                      beta=torch.randn(99))
    assert_seeds_are_exact(model, *sample(), n_id=torch.randperm(99)[:58])
    model = TaylorGCN(3, 5, 3, conv=tgcn.AdaptiveTaylorConv, normalize=False)
    model.convs[1].gate.out_weight.data.normal_()
    assert_seeds_are_exact(model, *sample(), degree=torch.rand(58))


def test_layers_that_differ_or_are_watched_see_the_whole_sample():
    models = [TaylorGCN(3, 5, 3) for _ in range(6)]
    models[0].convs[1].matrix = transforms.RandomWalkMatrix()
    models[1].convs[2].register_forward_hook(lambda _, x, out: out.flip(0))
    models[2].convs[1].register_message_forward_hook(lambda _, x, out: 2 * out)
    models[3].convs[1].register_full_backward_hook(
        lambda _, grads, out: tuple(g if g is None else 2 * g for g in grads))
    models[4].convs[1] = GCNConv(5, 5)
    models[5].act = torch.nn.Softmax(dim=0)
    for model in models:
        assert_seeds_are_exact(model, *sample(), trims=False)


def test_a_pruned_bias_is_never_stale():
    x, edge_index, _ = sample()
    model = TaylorGCN(3, 5, 2).eval()
    prune.identity(model.convs[1], 'bias')
    for call in (
        lambda: model(x, edge_index, num_sampled_nodes_per_hop=NODES),
        lambda: model.inference(Data(x, edge_index))[:3],
    ):
        model.convs[1].bias_orig.data.normal_()
        assert_near(call(), model(x, edge_index)[:3])


@pytest.mark.parametrize('normalize', [False, True])
def test_trimming_against_pyg_gcn(normalize):
    x, edge_index, _ = sample(hops=3)
    counts = {'num_sampled_nodes_per_hop': NODES[:4],
              'num_sampled_edges_per_hop': EDGES[:3]}
    ours, theirs = (model(3, 16, 3, 4, normalize=normalize)
                    for model in (TaylorGCN, GCN))
    ours.load_state_dict(theirs.state_dict(), False)
    # Where it normalises, PyG's trimming changes degrees, and so the output.
    edge_index[0, edge_index[0] == edge_index[1]] += 1
    wanted = theirs(x, edge_index, **({} if normalize else counts))
    assert_near(ours(x, edge_index, **counts), wanted[:3])


@pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE),
                    reason='needs pyg-lib or torch-sparse')
def test_a_trimmed_batch_of_all_neighbours_has_the_graphs_output():
    x, edge_index, _ = random_graph(200, 400)
    data = transforms.GCNMatrix()(Data(x, edge_index))
    model = TaylorGCN(3, 5, 3, normalize=False)
    wanted = model(x, data.edge_index, data.edge_weight)
    for batch in NeighborLoader(data, [-1] * 3, batch_size=50,
                                transform=transforms.RescaleSampled()):
        assert_near(model(batch.x, batch.edge_index, batch.edge_weight,
                          num_sampled_nodes_per_hop=[batch.batch_size]),
                    wanted[batch.input_id])


@pytest.mark.parametrize('record', [
    torch.jit.script,
    lambda model: torch.compile(model, fullgraph=True, backend='aot_eager')])
def test_a_recorded_model_returns_the_seeds_too(record):
    inputs, model = sample(), TaylorGCN(3, 5, 2, jk='cat')
    assert_near(record(model)(*inputs, num_sampled_nodes_per_hop=NODES),
                model(*inputs)[:3])


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float64])
def test_trimming_a_lazy_model_of_any_precision(dtype):
    x, edge_index, _ = sample()
    x, model = x.to(dtype), TaylorGCN(-1, 5, 3).to(dtype)
    torch.testing.assert_close(
        model(x, edge_index, num_sampled_nodes_per_hop=NODES),
        model(x, edge_index)[:3])


@on_pretend_device
@pytest.mark.parametrize('is_small', [False, True])
def test_trimming_on_an_accelerator(is_small, monkeypatch):
    if not is_small:
        monkeypatch.setattr(trimming, 'MIN_DEVICE_NODES', 0)
    inputs, model = sample(), TaylorGCN(3, 5, 3, alpha=0.3)
    wanted = model(*inputs)[:3]
    model, inputs = model.to(DEVICE), [value.to(DEVICE) for value in inputs]
    with as_cuda(), recording() as log:
        out = model(*inputs, num_sampled_nodes_per_hop=NODES)
    assert_near(out.cpu(), wanted)
    assert (len(log.read_backs) == 3) == is_small
    with as_cuda(), capturing():
        out = model(*inputs, num_sampled_nodes_per_hop=NODES)
    assert_near(out.cpu(), wanted)


def test_seeds_are_cut_along_the_layers_node_dim():
    x, edge_index, _ = sample()
    x, model = torch.stack([x, -x], dim=1), TaylorGCN(3, 5, 2, node_dim=0)
    assert_near(model(x, edge_index, num_sampled_nodes_per_hop=NODES),
                model(x, edge_index)[:3])


@pytest.mark.parametrize('counts', [[], [-1, 5], [59]])
def test_bad_counts_are_named(counts):
    with pytest.raises(ValueError, match='number of seeds among the 58'):
        TaylorGCN(3, 5, 2)(*sample(), num_sampled_nodes_per_hop=counts)
