import pytest
import torch

import torch_geometric_tgcn as tgcn
from reference import (
    assert_near,
    awkward_graph,
    expected,
    make_layer,
    use_edge_route,
)
from torch_geometric_tgcn import transforms as T


def changed(tensor, value):
    tensor = tensor.clone()
    tensor.view(-1)[-1] = value
    return tensor


BAD_CALLS = {
    'negative index -1': lambda x, e, w: (x, changed(e, -1), w),
    'too large for 6 nodes': lambda x, e, w: (x, changed(e, 6), w),
    'index 4294967297': lambda x, e, w: (x, changed(e, 2**32 + 1), w),
    'int64 or int32': lambda x, e, w: (x, e.float(), w),
    'dense adjacency': lambda x, e, w: (x, torch.eye(6)),
    'Transpose a list': lambda x, e, w: (x, e.t(), w),
    'must have the shape': lambda x, e, w: (x, e[0], w),
    'torch.as_tensor': lambda x, e, w: (x, e.tolist(), w),
    'has 10 edges': lambda x, e, w: (x, e, w[1:]),
    'one weight for each': lambda x, e, w: (x, e, w.view(5, 2)),
    'real numbers': lambda x, e, w: (x, e, w.tolist()),
    'not finite': lambda x, e, w: (x, e, changed(w, torch.nan)),
    'NaN and inf': lambda x, e, w: (x, e, changed(w, -torch.inf)),
    'finite in torch.float32': lambda x, e, w: (x, e, 1e300 * w.double()),
    'overflows': lambda x, e, w: (x, e, torch.full_like(w, 3e38)),
    'beside a sparse': lambda x, e, w: (x, torch.eye(6).to_sparse(), w),
    'square matrix': lambda x, e, w: (x, torch.ones(6, 5).to_sparse()),
    'there are 6 nodes': lambda x, e, w: (x, torch.eye(7).to_sparse_csr()),
    'degree is negative': lambda x, e, w: (x, e, -5 * w),
    'bipartite': lambda x, e, w: ((x, x), e, w),
    'floating-point features': lambda x, e, w: (x.long(), e, w),
    'unsqueeze': lambda x, e, w: (x[:, 0], e, w),
    'NoneType': lambda x, e, w: (None, e, w),
    'different devices': lambda x, e, w: (x, e.to('meta')),
}


@pytest.mark.parametrize('variant', ['csr', 'learned', 'edges'])
def test_bad_input_is_named_and_leaves_the_layer_usable(kind, variant):
    layer, inputs = make_layer(kind), awkward_graph()
    inputs[2].requires_grad_(variant == 'learned')
    if variant == 'edges':
        use_edge_route(layer)
    for message, spoil in BAD_CALLS.items():
        with pytest.raises((ValueError, IndexError, TypeError), match=message):
            layer(*spoil(*inputs))
        assert_near(layer(*inputs), expected(layer, *inputs))


@pytest.mark.parametrize('options, message', [
    ({
        'matrix': 'gnc'
    }, 'gcn, adjacency, random_walk'),
    ({
        'matrix': T.GCNMatrix
    }, 'instance'),
    ({
        'matrix': 'laplacian',
        'normalize': False
    }, 'would be ignored'),
    ({
        'matrix': 'adjacency',
        'improved': True
    }, 'improved'),
    ({
        'matrix': T.RandomWalkMatrix(),
        'add_self_loops': True
    }, 'no self loops'),
    ({
        'matrix': T.GCNMatrix(add_self_loops=False),
        'add_self_loops': True
    }, 'contradicts'),
    ({
        'normalize': False,
        'add_self_loops': True
    }, 'add_self_loops'),
    ({
        'normalize': False,
        'improved': True
    }, 'improved'),
    ({
        'improved': True,
        'add_self_loops': False
    }, 'adds none'),
    ({
        'aggr': 'mean'
    }, 'random_walk'),
    ({
        'shift_scale': 0
    }, 'positive'),
    ({
        'flow': 'sideways'
    }, 'flow'),
])
def test_bad_options(kind, options, message):
    with pytest.raises(ValueError, match=message):
        make_layer(kind, **options)


def test_unknown_option_is_not_dropped(kind):
    with pytest.raises(TypeError, match='shiftscale'):
        make_layer(kind, shiftscale=1)


@pytest.mark.parametrize('kind', ['type3', 'type4', 'prop'])
@pytest.mark.parametrize('K', [-1, 1.5, True])
def test_bad_order(kind, K):
    with pytest.raises(ValueError, match="'K' must be a non-negative integer"):
        make_layer(kind, K=K)


@pytest.mark.parametrize('kind', ['type2', 'node_prop'])
def test_beta_must_fit_the_graph(kind):
    inputs = awkward_graph()
    with pytest.raises(ValueError, match='one for each node'):
        make_layer(kind, beta=torch.zeros(5))
    for num_nodes in (1, 7):
        with pytest.raises(ValueError, match="Pass 'n_id'"):
            make_layer(kind, num_nodes=num_nodes)(*inputs)
    ids = torch.arange(6)
    for n_id in (ids[1:], ids.float(), ids > 0, ids - 1, ids + 1):
        with pytest.raises(ValueError, match='n_id'):
            make_layer(kind)(*inputs, n_id=n_id)


def test_adaptive_degrees():
    inputs, layer = awkward_graph(), make_layer('adaptive', normalize=False)
    for degree, message in [(None, 'data.degree'), (torch.ones(1), 'each'),
                            (torch.ones(6) / 0, 'finite')]:
        with pytest.raises(ValueError, match=message):
            layer(*inputs, degree=degree)


@pytest.mark.parametrize('call, message', [
    (lambda: tgcn.TaylorProp(2, beta=0.1), 'num_nodes'),
    (lambda: tgcn.TaylorProp(2, num_nodes=3, alpha=0.1), "Use 'beta'"),
    (lambda: tgcn.TaylorProp(2, theta=[1, 2]), '3 values'),
    (lambda: tgcn.TaylorProp(1, theta=torch.ones(2, 1))(*awkward_graph()),
     'channels'),
    (lambda: tgcn.TaylorProp(2)(*awkward_graph(), torch.arange(6)), 'n_id'),
    (lambda: tgcn.TaylorProp(1, theta=torch.tensor([1, 1j])), 'real'),
    (lambda: tgcn.TaylorConv((3, 3), 4), 'bipartite'),
])
def test_other_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize('name', ['K', 'order', 'num_nodes'])
def test_sizes_cannot_change_unheeded(name):
    layer = make_layer('node_prop')
    layer.cached = True
    with pytest.raises(AttributeError, match='Build a new layer'):
        setattr(layer, name, 5)
