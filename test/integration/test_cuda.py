import pytest
import torch

from reference import assert_near, awkward_graph, expected, make_layer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(),
                                reason='needs a GPU')


@pytest.mark.parametrize('learned', [False, True])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_values_and_gradients(kind, matrix, learned, dtype):
    layer, (x, edge_index,
            weight) = make_layer(kind, matrix=matrix), awkward_graph()
    leaves = [x.requires_grad_(), *[weight.requires_grad_(learned)] * learned]
    wanted = expected(layer, x, edge_index, weight, matrix)
    wanted_grads = torch.autograd.grad(wanted.square().sum(), leaves)
    out = layer.to('cuda', dtype)(x.to('cuda', dtype), edge_index.cuda(),
                                  weight.cuda())
    assert_near(out, wanted, 1e-4)
    for pair in zip(torch.autograd.grad(out.square().sum(), leaves),
                    wanted_grads, strict=True):
        assert_near(*pair, 1e-4)


def test_edits_sparse_features_and_autocast(kind):
    layer, (x, edge_index, _) = make_layer(kind), awkward_graph()
    on_device = edge_index.cuda()
    layer.cuda()(x.cuda(), on_device)
    on_device.data[0, 0] = edge_index[0, 0] = 5
    with torch.autocast('cuda', torch.float16):
        out = layer(x.cuda().to_sparse_csr(), on_device)
    assert_near(out, expected(layer.cpu(), x, edge_index), 5e-3)
