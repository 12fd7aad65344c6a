import pytest
import torch
from torch_geometric.data import Data

from reference import (
    assert_near,
    awkward_graph,
    expected,
    expected_of_net,
    make_layer,
    make_net,
)
from torch_geometric_tgcn import (
    AdaptiveTaylorConv,
    FullTaylorConv,
    TaylorGCN,
)
from torch_geometric_tgcn.transforms import Powers, PrecomputePowers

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


def test_precomputed_powers(kind, tmp_path):
    layer, (x, edge_index, _) = make_layer(kind, K=1), awkward_graph()
    wanted = expected(layer, x, edge_index)[[4, 1]]
    data = PrecomputePowers(2)(Data(x=x, edge_index=edge_index).cuda())
    data.powers.save(tmp_path / 'powers')
    for powers in (data.powers, Powers.load(tmp_path / 'powers')):
        out = layer.cuda().forward_precomputed(powers, [4, 1])
        assert out.is_cuda
        assert_near(out, wanted)


@pytest.mark.parametrize('conv', [FullTaylorConv, AdaptiveTaylorConv])
@pytest.mark.parametrize('kept_on', ['cpu', 'cuda'])
def test_inference_across_devices(conv, kept_on):
    x, edge_index, weight = awkward_graph()
    model = TaylorGCN(3, 5, 2, conv=conv, norm='batch_norm', jk='cat').eval()
    wanted = model(x, edge_index, weight)
    out = model.cuda().inference(
        Data(x=x, edge_index=edge_index, edge_weight=weight),
        embedding_device=kept_on)
    assert out.device.type == kept_on
    assert_near(out, wanted)


def test_taylor_net():
    inputs = awkward_graph()
    model = make_net(inputs[0], dropout=0, input_dropout=0)
    wanted = expected_of_net(model, *inputs)
    assert_near(model.cuda().train()(*(value.cuda() for value in inputs)),
                wanted)
