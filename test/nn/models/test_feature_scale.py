"""``TaylorNet`` on features as users have them."""
import copy

import pytest
import torch
from torch.optim.swa_utils import AveragedModel
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from reference import assert_near, scaled_columns
from torch_geometric_tgcn import TaylorNet, train
from torch_geometric_tgcn.nn.models.feature_scale import FeatureScale

N = 600
Y = torch.arange(N) % 3
NO_EDGES = torch.zeros(2, 0, dtype=torch.long)
LAYOUTS = [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def laid_out(x, layout):
    return x if layout == torch.strided else x.to_sparse(layout=layout)


def scaled(module, x):
    out, scale = module(x)
    return out.to_dense() * scale


def table():
    return torch.randn(N, 8) + torch.eye(3, 8)[Y]


def words():
    """Counts of 150 words, of which one is in nearly every row."""
    rate = 0.03 + 0.1 * (torch.arange(150) % 3 == Y[:, None])
    x = torch.poisson(rate)
    x[:, 0] = torch.rand(N) < 0.95
    return x


def pixels():
    """From columns that are mostly 0 to ones that hardly ever are."""
    return (torch.randn(N, 64) / 3 + torch.linspace(-0.1, 0.7, 64)).clamp(0, 1)


def beside(x, column):
    return torch.cat([x, column[:, None]], dim=1)


def with_cells(x, value):
    """Twelve wild cells, half of them in training nodes."""
    x = x.clone()
    x[torch.arange(12) * 25, torch.arange(12) % x.size(1)] = value
    return x


def years():
    return (2000 + 8 * torch.randn(N)).round()


def fitted(x):
    torch.manual_seed(0)
    source = torch.randint(N, (1500, ))
    target = (source + 3 * torch.randint(N // 3, (1500, ))) % N
    ids = torch.arange(N)
    data = Data(x=x, y=Y, train_mask=ids < 150, val_mask=ids >= 150,
                edge_index=to_undirected(torch.stack([source, target])))
    model = TaylorNet(x.size(1), 32, 3)
    return model, data, train.fit(model, data, epochs=60).best_val_score


@pytest.mark.parametrize('make', [table, words])
@pytest.mark.parametrize('change', [
    lambda x: beside(x, 1000 * torch.randn(N)),
    lambda x: beside(x, years()),
    lambda x: beside(x, years() * (torch.rand(N) < 0.8)),
    lambda x: beside(x, torch.full((N, ), 2020.0)),
    lambda x: beside(x, 1000.0 * (torch.rand(N) < 0.5)),
    lambda x: beside(x, 5e4 * torch.rand(N) * (torch.rand(N) < 0.05)),
    lambda x: beside(x, (3 * torch.randn(N)).exp()),
    lambda x: with_cells(x, -9999),
    lambda x: with_cells(x, torch.finfo().min),
], ids=['unit', 'years', 'gaps', 'constant', 'binary', 'rare', 'heavy_tail',
        'sentinel', 'lowest_float'])
def test_an_awkward_column_or_cell_costs_two_points_at_most(make, change):
    x = make()
    wanted = fitted(x)[2]
    assert wanted > 0.9 and fitted(change(x))[2] > wanted - 0.02


@pytest.mark.parametrize('dtype, offset', [(torch.float32, 1e3),
                                           (torch.float64, 1e12)])
def test_dense_columns_lose_their_units_and_offsets(dtype, offset):
    x = table().to(dtype)
    moved = (x + offset) * torch.logspace(-12, 12, 8)
    assert_near(scaled(FeatureScale(8).to(dtype), moved), scaled_columns(x),
                1e-3)


@pytest.mark.parametrize('make', [
    words, pixels, lambda: torch.eye(7)[torch.arange(N) % 7],
    lambda: torch.ones(N, 1)])
@pytest.mark.parametrize('layout', LAYOUTS[:3])
def test_words_and_indicators_are_not_copied(make, layout):
    x = make()
    out, scale = FeatureScale(x.size(1))(given := laid_out(x, layout))
    assert out is given
    assert_near(1 / scale, x.square().sum(dim=1).mean().sqrt())


@pytest.mark.parametrize('layout', LAYOUTS[1:])
@pytest.mark.parametrize('filled', [1.0, 0.8])
def test_sparse_features_stay_sparse_and_equal_dense_ones(layout, filled):
    x = with_cells(beside(words(), years() * (torch.rand(N) < filled)), -9999)
    dense, sparse = FeatureScale(151), FeatureScale(151)
    for batch in (x, x[:200], x[200:]):
        assert_near(scaled(sparse, laid_out(batch, layout)),
                    scaled(dense, batch))
    x[:9, -1] = 0
    out, _ = sparse.eval()(laid_out(x, layout))
    assert_near(out.to_dense(), dense.eval()(x)[0])
    assert out.values().numel() == N + x[:, :-1].count_nonzero()


@pytest.mark.parametrize('layout', LAYOUTS[:3])
def test_the_features_get_their_gradient(layout):
    x = beside(words(), years() * (torch.rand(N) < 0.8))
    module = FeatureScale(151)
    step = torch.rand_like(x) * (x != 0) / 8
    module(x)
    wanted = module.eval()(x + step)[0] - module(x)[0]
    given = laid_out(x, layout).requires_grad_()
    module(given)[0].to_dense().sum().backward()
    assert_near((given.grad.to_dense() * step).sum(), wanted.sum(), 1e-3)


def test_the_measuring_call_can_be_recomputed():
    x, weight = table().requires_grad_(), torch.randn(N, 8)
    module = FeatureScale(8)
    outs = (checkpoint(scaled, module, x, use_reentrant=False),
            scaled(module, x))
    assert_near(*(torch.autograd.grad(out, x, weight)[0] for out in outs))


@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize('value', ['nan', 'inf', '-inf'])
def test_a_value_that_is_not_finite_is_named(layout, training, value):
    x, model = table(), TaylorNet(8, 4, 3)
    model(x, NO_EDGES)
    before = copy.deepcopy(model.state_dict())
    x[17, 5] = x[40, 2] = float(value)
    with pytest.raises(ValueError, match=r'node 17, column 5 \(2 such'):
        model.train(training)(laid_out(x, layout), NO_EDGES)
    torch.testing.assert_close(model.state_dict(), before)


def test_scripted_and_compiled_models_refuse_nan():
    x, model = table(), TaylorNet(8, 4, 3).eval()
    x[17, 5] = float('nan')
    with pytest.raises(torch.jit.Error, match='node 17, column 5'):
        torch.jit.script(model)(x, NO_EDGES)
    with pytest.raises(RuntimeError, match='NaN'):
        torch.compile(model, fullgraph=True, backend='aot_eager')(x, NO_EDGES)
    torch.compiler.reset()  # It would remember these shapes in later tests.


@pytest.mark.parametrize('x, message', [
    (torch.ones(4, 1), 'has 1 features'),
    (torch.ones(4, 8).long(), 'floating-point'),
    (torch.ones(4, 8).cfloat(), 'view_as_real')])
def test_bad_features(x, message):
    with pytest.raises(ValueError, match=message):
        TaylorNet(8, 4, 3)(x, NO_EDGES)


def test_a_stray_sparse_column_is_refused():
    x = torch.sparse_csr_tensor([0, 1, 2], [3, 10**9], [1.0, 2.0], (2, 8),
                                check_invariants=False)
    with pytest.raises(IndexError, match="'x' holds the index 1000000000"):
        TaylorNet(8, 4, 3)(x, NO_EDGES)


@pytest.mark.parametrize('make, layout', [(table, torch.strided),
                                          (words, torch.sparse_csr)])
def test_a_wild_cell_at_prediction_changes_few_nodes(make, layout):
    x = make()
    model, data, _ = fitted(laid_out(x, layout))
    wanted = model(data.x, data.edge_index).argmax(dim=1)
    x[0, 1] = 999999
    out = model(laid_out(x, layout), data.edge_index).argmax(dim=1)
    assert (out != wanted).sum() <= 3


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
@pytest.mark.parametrize('make, layout', [(table, torch.strided),
                                          (words, torch.strided),
                                          (words, torch.sparse_csr)])
@pytest.mark.parametrize('unit', [1e-4, 1e4])
def test_sixteen_bits(dtype, make, layout, unit):
    x = unit * make()
    x, low = laid_out(x, layout), laid_out(x.to(dtype), layout)
    model = TaylorNet(x.size(1), 16, 3, dropout=0, input_dropout=0)
    untrained = copy.deepcopy(model).to(dtype)
    wanted = model(x, NO_EDGES)
    for out in (model.eval().to(dtype)(low, NO_EDGES),
                untrained(low, NO_EDGES)):
        assert out.dtype == dtype
        assert (out - wanted).norm() < 0.02 * wanted.norm()


def test_batches_that_lie_apart_are_pooled():
    """Each holds one year, and the last column is 0 in the first."""
    year = 2000.0 + torch.arange(N) // 50
    x = beside(beside(table(), year), 1e4 * torch.rand(N) * (year > 2000))
    module = FeatureScale(10)
    for batch in x.split(50) * 3:
        module(batch)
    out = scaled(module.eval(), x)
    assert out.std(dim=0).max() < 2 * out.std(dim=0).min()
    for column in (8, 9):
        assert torch.corrcoef(torch.stack([x[:, column],
                                           out[:, column]]))[0, 1] > 0.98


@pytest.mark.parametrize('unit', [1e-3, 1e3])
def test_training_follows_features_that_move(unit):
    x, module = table(), FeatureScale(8)
    for _ in range(40):
        module(x[torch.randperm(N)[:200]])
    for _ in range(200):
        module(unit * x)
    out, wanted = scaled(module.eval(), unit * x), scaled_columns(x)
    assert (out - wanted).norm() < 0.2 * wanted.norm()


def test_a_large_graph_is_measured_on_rows_from_all_over():
    x = torch.randn(60_000, 8) + torch.arange(60_000)[:, None] / 1e4
    x[::2] += 5
    assert_near(scaled(FeatureScale(8), x), scaled_columns(x), 0.02)


@pytest.mark.parametrize('rows', [0, 5])
def test_a_batch_without_values_leaves_the_scale(rows):
    x, module = words(), FeatureScale(150)
    assert scaled(module, torch.zeros(rows, 150)).isfinite().all()
    wanted = scaled(module, x)
    module(torch.zeros(rows, 150))
    assert_near(scaled(module.eval(), x), wanted)
    assert_near(wanted, x / x.square().sum(dim=1).mean().sqrt())


@pytest.mark.parametrize('make', [words, lambda: beside(table(), years())])
@pytest.mark.parametrize('way', ['moving', 'soup', 'torch'])
def test_an_average_of_states_is_the_same_function(make, way):
    """Each average takes in a module that has measured nothing."""
    x = with_cells(make(), -9999)
    module, mean = FeatureScale(x.size(1)), FeatureScale(x.size(1))
    swa = AveragedModel(module, use_buffers=True)
    swa.update_parameters(module)
    for _ in range(3):
        wanted = scaled(module, x)
        swa.update_parameters(module)
        state = module.state_dict()
        mean.load_state_dict({
            name: value.lerp(state[name], 0.01) if way == 'moving' else
            torch.stack([value, state[name]]).mean(dim=0)
            for name, value in mean.state_dict().items()})
    mean = swa.module if way == 'torch' else mean
    assert all(value.isfinite().all() for value in mean.buffers())
    for training in (False, True, False):
        assert_near(scaled(mean.train(training), x), wanted, 1e-4)


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_sixteen_bits_round_no_measure(dtype):
    x, module = 40.7 + table() / 20, FeatureScale(8)
    wanted = scaled(module, x)
    assert_near(scaled(module.to(dtype).float().eval(), x), wanted)


@pytest.mark.parametrize('earlier', [1, 300])
@pytest.mark.parametrize('rows', [N, 200])
@pytest.mark.parametrize('unit, offset, steps', [
    (5, 2000, 60), (1e-3, 0, 60), (1e6, 0, 60),
    (torch.tensor([1e-3] + [1] * 7), 0, 330)])
def test_features_in_other_units_are_forgotten(earlier, rows, unit, offset,
                                               steps):
    """After a dummy call, or before fine-tuning."""
    x, module = table(), FeatureScale(8)
    for _ in range(earlier):
        module(torch.randn(N, 8))
    moved = x * unit + offset
    for _ in range(steps):
        module(moved if rows == N else moved[torch.randperm(N)[:rows]])
    out, wanted = scaled(module.eval(), moved), scaled_columns(x)
    assert (out - wanted).norm() < 0.1 * wanted.norm()


def test_a_stray_batch_is_left_out():
    x, module = table(), FeatureScale(8)
    for batch in (x, x.flip(0), 1e4 * x + 1e6):
        module(batch)
    out = module.eval()(x)[0]
    assert_near(out / out.norm(), scaled_columns(x) / N**0.5)


@pytest.mark.parametrize('reentrant', [False, True])
@pytest.mark.parametrize('calls', [1, 3])
def test_checkpointing_keeps_the_gradients_and_the_state(reentrant, calls):
    model = TaylorNet(8, 4, 3, dropout=0, input_dropout=0)
    twin = copy.deepcopy(model)
    for step in range(3):
        a, b = ((table() * (1 + step + i / 3) + i).requires_grad_(reentrant)
                for i in range(2))
        batches = [a, b, a][:calls]
        sum(model(x, NO_EDGES).square().sum() for x in batches).backward()
        sum(checkpoint(twin, x, NO_EDGES, use_reentrant=reentrant).square()
            .sum() for x in batches).backward()
        assert_near(twin.lin1.weight.grad, model.lin1.weight.grad)
        torch.testing.assert_close(twin.state_dict(), model.state_dict())


@pytest.mark.parametrize('filled', [1.0, 0.3])
def test_a_heavy_tail_is_kept_beside_a_wild_cell(filled):
    x = torch.randn(3000, 4).exp() * (torch.rand(3000, 4) < filled)
    x[0, 0] = 1e6
    out = scaled(FeatureScale(4), x)
    for pair in torch.stack([x[1:].t(), out[1:].t()], dim=1):
        assert torch.corrcoef(pair)[0, 1] > 0.99
    assert out[0, 0] < 3 * out[1:, 0].max()


@pytest.mark.parametrize('share', [0.01, 0.15, 0.3])
def test_many_wild_cells_do_not_drown_the_others(share):
    x, is_wild = table(), torch.rand(N, 8) < share
    out = scaled(FeatureScale(8), x.masked_fill(is_wild, -9999))
    assert out[is_wild].abs().max() < 8 * out[~is_wild].std()


@pytest.mark.parametrize('has_dummy', [False, True])
def test_one_training_call_prepares_training_in_evaluation_mode(has_dummy):
    x, module = table(), FeatureScale(8)
    if has_dummy:
        module.eval()(torch.randn(9, 8))
        module.train()
    module(1000 * x)
    assert_near(scaled(module.eval(), 1000 * x), scaled_columns(x))
