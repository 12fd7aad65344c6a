"""The scores, probabilities and intervals that a fit reports are true."""
import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import r2_score, roc_auc_score
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation
from torch_geometric.utils import to_undirected

from torch_geometric_tgcn.predict import report
from torch_geometric_tgcn.predict.labels import split_nodes
from torch_geometric_tgcn.predict.stacking import Stacker
from torch_geometric_tgcn.train.tasks import MULTICLASS, REGRESSION
from towns import changed, members, quick, towns


def test_choosing_among_many_guesses_reports_chance():
    reported, chosen = [], []
    for seed in range(20):
        torch.manual_seed(seed)
        y = torch.arange(60) % 2
        stacker = Stacker(MULTICLASS, y, torch.full((2, ), 0.5),
                          split_nodes(y, seed))
        guesses = {str(i): stacker.calibrate(torch.randn(6, 1, 60, 2))
                   for i in range(4)}
        blend, answer = stacker.blend(guesses)
        reported.append(roc_auc_score(y, answer[:, 1]))
        chosen.append(roc_auc_score(y, blend.mix({
            name: one.answers[-1] for name, one in guesses.items()})[:, 1]))
    assert abs(np.mean(reported) - 0.5) < 0.05 and np.mean(chosen) > 0.6


@pytest.mark.parametrize('factor', [0.2, 5])
def test_wrongly_scaled_logits_give_the_true_probabilities(factor):
    logits = 1.5 * torch.randn(5000, 3) + torch.tensor([2, 0, -2])
    truth = logits.softmax(dim=1)
    y = truth.multinomial(1).flatten()
    stacker = Stacker(MULTICLASS, y, y.bincount() / len(y), split_nodes(y, 0))
    # An underfitted model stays near the classes' shares.
    skewed = factor * logits + max(1 - factor, 0) * stacker.base
    blend, answer = stacker.blend({
        'skewed': stacker.calibrate(skewed[None, None]),
        'guess': stacker.calibrate(torch.randn(1, 1, 5000, 3))})
    assert blend.weights['skewed'] > 0.9
    assert (answer - truth).abs().mean() < 0.02


def fraud(size=3000):
    """1% are positive. The fit gets half of the labels."""
    y = (torch.arange(size) % 100 < 1).long()
    x = torch.randn(size, 6)
    x[:, :2] += 2 * y[:, None]
    is_known = torch.arange(size) < size // 2
    return Data(x, to_undirected(torch.randint(size, (2, 2 * size))), y=y,
                train_mask=is_known, test_mask=~is_known)


def test_rare_positives_work_with_the_defaults_and_under_any_metric():
    data = fraud()
    model = quick(budget=0.05).fit(data)
    shares = model.predict_proba(data)[data.test_mask, 1]
    assert 0.005 < shares.mean() < 0.02
    assert roc_auc_score(data.y[data.test_mask], shares) > 0.9
    scores = {line.split()[0]: line.split()[1:]
              for line in model.summary().splitlines()[3:6]}
    assert scores['accuracy'][4] == '0.9900'
    assert float(scores['roc_auc'][0]) > 0.9
    assert scores['average_precision'][4] == '0.0100'
    other = quick(budget=0.05, metric='average_precision').fit(data)
    assert other.predict_proba(data).equal(model.predict_proba(data))


def test_a_few_labels_and_no_features_match_label_propagation():
    truth = towns(size=600)
    sparse = truth.edge_index[:, truth.edge_index.sum(dim=0) % 7 < 4]
    is_known = torch.arange(600) < 15
    data = Data(edge_index=sparse, y=truth.y.where(is_known, -1))
    peer = LabelPropagation(50, 0.9)(truth.y, sparse, is_known).argmax(dim=1)
    ours = quick(budget=0.1).fit(data).predict(data)
    assert (ours == truth.y).sum() >= (peer == truth.y).sum() - 6 > 550


def test_the_summary_has_the_score_its_rivals_and_the_members():
    model = quick(budget=0.1).fit(changed(towns(), val_mask=None))
    title, _, _, line = model.summary().splitlines()[:4]
    name, score, low, _, high, constant, features = line.split()
    assert title == 'Scores on 150 validation labels' and name == 'accuracy'
    assert float(score) == pytest.approx(model.val_score_, abs=1e-4)
    wanted = binomtest(round(150 * model.val_score_), 150).proportion_ci(
        method='wilson')
    assert model.val_interval_ == pytest.approx(wanted, abs=1e-4)
    assert [float(low), float(high)] == pytest.approx(wanted, abs=1e-3)
    assert constant == '0.3333' and 0.55 < float(features) < 0.8 < float(score)
    assert sum(model.weights_.values()) == pytest.approx(1)
    for name, (_, copies, weight, _) in members(model).items():
        assert weight == pytest.approx(model.weights_.get(name, 0), abs=0.005)
        assert copies == 5 or weight == 0


@pytest.mark.parametrize('metric', ['r2', 'roc_auc', 'average_precision'])
def test_an_interval_covers_the_true_score(metric):
    signal = torch.randn(60_000, 1)
    task, answer, y = REGRESSION, signal, signal + torch.randn(60_000, 1)
    if metric != 'r2':
        share = (signal - 2).sigmoid()
        task, answer = MULTICLASS, torch.cat([1 - share, share], dim=1)
        y = share.bernoulli().flatten().long()
    truth = report.score(task, metric, answer, y)
    scores = [report.all_scores(task, y[part], [], answer[part], answer[part],
                                None)[metric]
              for part in torch.arange(len(y)).split(300)]
    assert np.mean([one.low <= truth <= one.high for one in scores]) > 0.9
    assert np.mean([one.high - one.low for one in scores]) < 0.3


def test_a_ranking_is_not_taken_across_parts():
    y, parts = torch.tensor([0, 1, 0, 1, 0]), list(torch.arange(5).split(2))
    share = torch.tensor([0.1, 0.2, 0.8, 0.9, 0.5])
    assert report.held_out_score(MULTICLASS, 'roc_auc', torch.stack(
        [1 - share, share], dim=1), y, parts) == 1


def test_folds_share_out_every_class():
    y = torch.tensor([0] * 50 + [1] * 5 + [10**13] * 2)
    parts = split_nodes(y, 0)
    assert torch.cat(parts).sort().values.equal(torch.arange(57))
    assert [int((y[part] == 1).sum()) for part in parts] == [1] * 5


@pytest.fixture(scope='module')
def regression():
    """The two columns have different units and different noise."""
    torch.manual_seed(0)
    data = towns('numbers', size=3000)
    data.y = data.y + torch.randn(3000, 2) * torch.tensor([1e-7, 30])
    return quick('numbers', budget=0.05).fit(data), data


@pytest.mark.parametrize('coverage', [0.5, 0.9])
@pytest.mark.parametrize('read_labels', [True, False])
def test_an_interval_holds_its_share_of_the_numbers(regression, coverage,
                                                    read_labels):
    model, data = regression
    low, high = model.predict_interval(data, coverage, read_labels=read_labels)
    middle = model.predict(data, read_labels=read_labels)
    assert ((low < middle) & (middle < high)).all()
    is_within = ((low <= data.y) & (data.y <= high))[data.test_mask]
    assert is_within.float().mean(dim=0).tolist() == pytest.approx(
        [coverage] * 2, abs=0.06)


def test_the_reported_score_is_that_of_new_nodes(regression):
    model, data = regression
    low, high = model.val_interval_
    test = data.test_mask
    assert low < r2_score(data.y[test], model.predict(data)[test]) < high


@pytest.mark.parametrize('coverage, message', [
    (90, 'below 1'), ('0.9', 'below 1'), (0.9999, "600 validation labels")])
def test_a_coverage_that_cannot_be_met_is_refused(regression, coverage,
                                                  message):
    model, data = regression
    with pytest.raises(ValueError, match=message):
        model.predict_interval(data, coverage)
