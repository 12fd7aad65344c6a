"""Options, errors, interrupts, and scikit-learn's habits."""
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from torch_geometric.data import Data, HeteroData

from torch_geometric_tgcn import NodeClassifier
from torch_geometric_tgcn.predict import budget, trainer
from torch_geometric_tgcn.predict.networks import Inputs
from towns import answers, changed, members, quick, towns


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(trainer.Trainer, 'run', lambda _: pytest.fail('ran'))


def test_a_seed_repeats_and_nothing_else_changes():
    data, state = changed(towns(), val_mask=None), torch.get_rng_state()
    kept = data.clone()
    first, other = (answers(quick(seed=seed).fit(data), data)
                    for seed in (0, 1))
    assert torch.get_rng_state().equal(state)
    assert data.keys() == kept.keys()
    assert all(data[key].equal(value) for key, value in kept)
    torch.manual_seed(5)
    with torch.inference_mode(), torch.autocast('cpu'):
        assert answers(quick().fit(data), data).equal(first)
    assert not first.equal(other)


def test_fits_and_draws_in_other_threads_disturb_no_one():
    data = towns(width=200)

    def fitted(_):
        return answers(quick().fit(data), data)

    wanted, drawn = fitted(0), []
    torch.manual_seed(1)
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(fitted, i) for i in range(2)]
        while wait(fits, timeout=0.01).not_done:
            drawn.append(torch.rand(()))
    assert all(fit.result().equal(wanted) for fit in fits)
    torch.manual_seed(1)
    assert drawn == [torch.rand(()) for _ in drawn]


def test_a_default_of_float64():
    data = towns()
    torch.set_default_dtype(torch.float64)
    try:
        assert quick(budget=0.1).fit(data).score(data) > 0.9
    finally:
        torch.set_default_dtype(torch.float32)


def test_scikit_learns_habits():
    data, model = towns(), quick(seed=3)
    assert not hasattr(model, 'classes_')
    with pytest.raises(NotFittedError, match='not fitted'):
        model.predict(data)
    assert model.fit(data) is model and model.n_features_in_ == 4
    assert is_classifier(model) and not is_classifier(quick('number'))
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    assert not hasattr(twin, 'classes_')
    assert twin.set_params(seed=4).seed == 4
    with pytest.raises(ValueError, match="Invalid parameter 'epochs'"):
        twin.set_params(epochs=4)
    assert answers(pickle.loads(pickle.dumps(model)), data).equal(
        answers(model, data))


def test_it_can_end_a_pipeline():
    data = towns()
    assert make_pipeline(quick()).fit(data).predict(data).equal(
        quick().fit(data).predict(data))
    with pytest.raises(ValueError, match="belong in 'data.y'"):
        quick().fit(data, data.y)


@pytest.mark.parametrize('metric', ['roc_auc', 'average_precision'])
def test_a_ranking_of_several_classes(metric, tmp_path):
    data = towns()
    quick(metric=metric).fit(data).save(tmp_path / 'model')
    model, test = NodeClassifier.load(tmp_path / 'model'), data.test_mask
    assert len(model.classes_) > 2
    wanted = getattr(metrics, f'{metric}_score')(
        data.y[test, None].numpy() == model.classes_,
        model.predict_proba(data)[test])
    assert model.score(data) == pytest.approx(wanted, abs=1e-3)


def test_one_of_several_splits():
    data = towns()
    several = data.clone()
    for key in ('train_mask', 'val_mask', 'test_mask'):
        several[key] = torch.stack([data[key].roll(7), data[key]], dim=1)
    model = quick().fit(several, split=1)
    assert answers(model, several).equal(answers(quick().fit(data), data))
    assert model.score(several) == model.score(data)


def test_the_progress_bar(capsys):
    quick().fit(towns())
    assert capsys.readouterr() == ('', '')
    NodeClassifier(budget=0.03).fit(towns())
    assert 'linear' in capsys.readouterr().err


@pytest.mark.parametrize('finished', [0, 2])
def test_ctrl_c_keeps_what_is_finished(finished, monkeypatch, tmp_path):
    data, model, calls = towns(), quick(), []

    def train(*args, train=trainer.Trainer._train_on_rows):
        calls.append(train(*args))
        if len(calls) > finished:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(trainer.Trainer, '_train_on_rows', train)
    if not finished:
        with pytest.raises(KeyboardInterrupt):
            model.fit(data)
        assert not hasattr(model, 'classes_')
        return
    with pytest.warns(UserWarning, match='interrupted') as caught:
        model.fit(data)
    assert caught[-1].filename == __file__
    assert len(members(model)) == finished
    model.save(tmp_path / 'model')
    opened = NodeClassifier.load(tmp_path / 'model')
    assert opened.interrupted_
    assert answers(opened, data).equal(answers(model, data))


def test_the_budget_scales_the_work(monkeypatch):
    work = []
    for name in ('_train_on_rows', '_train_on_graph'):
        train = getattr(trainer.Trainer, name)

        def count(self, recipe, steps, *args, train=train):
            work[-1] += steps * recipe.work
            return train(self, recipe, 5, *args)

        monkeypatch.setattr(trainer.Trainer, name, count)
    for share in (0.1, 1, 10):
        work.append(0)
        quick(budget=share).fit(towns())
    assert work[0] * 3 < work[1] < work[2] / 3


def test_a_graph_too_large_for_a_network_is_learnt_from_rows(monkeypatch):
    monkeypatch.setattr(budget, 'MAX_WORK', 1e6)
    monkeypatch.setattr(Inputs, 'of', lambda *_: pytest.fail('made'))
    data = changed(towns(), val_mask=None)
    model = quick(budget=1).fit(data)
    assert 'mlp+labels' in members(model) and model.score(data) > 0.9
    assert 'on 30 validation labels' in model.summary()


@pytest.mark.usefixtures('no_training')
def test_a_huge_graph_is_refused_at_once():
    edges = torch.zeros(2, 1, dtype=torch.long).expand(2, 10**10)
    with pytest.raises(ValueError, match=r"needs 'budget=\d+'.* would fit"):
        quick().fit(Data(edge_index=edges, y=torch.arange(300) % 3))


@pytest.mark.usefixtures('no_training')
@pytest.mark.parametrize('changes, message', [
    (dict(y=None), "'data.y' must be"),
    (dict(y=torch.zeros(299)), "'data.y' must be"),
    (dict(y=torch.rand(300)), 'NodeRegressor'),
    (dict(y=torch.zeros(300)), 'only one class'),
    (dict(y=torch.full((300, ), -1)), 'No training node'),
    (dict(y=torch.arange(300), val_mask=None), 'too few'),
    (dict(y=torch.full((300, 2), 2.0)), '0 (and|or) 1'),
    (dict(y=torch.eye(3).repeat(100, 1)), 'argmax'),
    (dict(y=torch.eye(4, 3).repeat(75, 1)), 'argmax.*each column alone'),
    (dict(y=2 * torch.eye(3).repeat(100, 1) - 1), 'holds no 0'),
    (dict(edge_index=None), 'needs a graph'),
    (dict(edge_index=torch.tensor([[0], [300]])), 'too large'),
    (dict(edge_index=torch.zeros(5, 2).long()), r'shape \[2, E\]'),
    (dict(edge_index=torch.tensor([[0], [1]]), edge_weight=-torch.ones(1)),
     'negative weight'),
    (dict(x=torch.zeros(300, 2).numpy()), "'data.x' must be"),
    (dict(val_mask=torch.ones(300).bool()), 'share 150 nodes'),
    (dict(train_mask=torch.arange(150)), 'index_to_mask'),
    (dict(train_mask=torch.ones(300, 2).bool()), '2 splits'),
])
def test_bad_data_is_named_before_any_training(changes, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        quick().fit(changed(towns(), **changes))


@pytest.mark.usefixtures('no_training')
@pytest.mark.parametrize('option', [
    dict(budget=0), dict(budget='1'), dict(budget=float('nan')), dict(seed=-1),
    dict(metric='r2'), dict(device='cuda:99'), dict(directed='no')])
def test_a_bad_option_is_named_before_any_training(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        quick(**option).fit(towns())


def test_a_graph_that_does_not_suit_the_fit():
    data = towns()
    data.edge_weight = torch.rand(data.num_edges) + 0.1
    model = quick().fit(data)
    for other, message in [(changed(data, x=data.x[:, :3]), 'fitted on 4'),
                           (changed(data, edge_weight=None), 'weighted edges'),
                           (HeteroData(), "fitted on a PyG 'Data'")]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict(other)
    with pytest.raises(ValueError, match='flatter'):
        model.score(changed(data, train_mask=~data.val_mask))
    with pytest.raises(ValueError, match='of one weight'):
        quick().fit(towns()).predict(data)
