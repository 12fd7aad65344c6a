import math

import numpy as np
import pytest
import torch
from sklearn.metrics import (
    average_precision_score,
    f1_score,
    r2_score,
    roc_auc_score,
)

from torch_geometric_tgcn.train import (
    accuracy,
    average_precision,
    micro_f1,
    r2,
    roc_auc,
)


def test_roc_auc_with_ties():
    logits, y = torch.randint(4, (300, 2)).float(), torch.randint(2, (300, ))
    assert roc_auc(logits, y) == pytest.approx(
        roc_auc_score(y, logits[:, 1] - logits[:, 0]))


def test_roc_auc_in_16_bits():
    logits = torch.tensor([[0.25, 256], [0, 256]], dtype=torch.bfloat16)
    assert roc_auc(logits, torch.tensor([0, 1])) == 1


@pytest.mark.parametrize('metric, reference', [
    (accuracy, lambda y, margin: (y == (margin > 0)).double().mean().item()),
    (roc_auc, roc_auc_score)])
def test_metrics_score_the_labelled_nodes(metric, reference):
    logits, y = torch.randn(90, 2), torch.randint(-1, 2, (90, ))
    wanted = reference(y[y >= 0], (logits[:, 1] - logits[:, 0])[y >= 0])
    for form in (y, y[:, None], y.float()):
        assert metric(logits, form) == pytest.approx(wanted)
    logits[y.argmax(), 1] = torch.nan
    assert math.isnan(metric(logits, y))


@pytest.mark.parametrize('metric', [accuracy, roc_auc])
@pytest.mark.parametrize('shape, y, message', [
    ((3, 2), [0, 1, 2], 'label 2'), ((3, 2), [1], 'shapes'),
    ((3, ), [0, 1, 1], 'shapes'), ((2, 3), [[1, 0], [0, 1]], 'shapes'),
    ((2, 2), [-1, -1], 'No node'), ((2, 2), [0, 0.5], 'whole numbers')])
def test_metrics_refuse_labels_that_do_not_fit(metric, shape, y, message):
    with pytest.raises(ValueError, match=message):
        metric(torch.randn(shape), torch.tensor(y))


@pytest.mark.parametrize('dtype', [torch.bool, torch.uint8, torch.float32])
def test_several_labels(dtype):
    logits, y = torch.randint(-2, 3, (90, 4)).float(), torch.rand(90, 4) < 0.3
    assert roc_auc(logits, y.to(dtype)) == pytest.approx(
        roc_auc_score(y, logits, average='macro'))
    assert micro_f1(logits, y.to(dtype)) == pytest.approx(
        f1_score(y, logits > 0, average='micro'))
    assert roc_auc(logits[:, :1], y[:, 0].to(dtype)) == pytest.approx(
        roc_auc_score(y[:, 0], logits[:, 0]))
    assert micro_f1(-logits.abs(), torch.zeros_like(y, dtype=dtype)) == 0


@pytest.mark.parametrize('gap', [-1, math.nan])
def test_several_labels_with_gaps(gap):
    logits, y = torch.randn(90, 4), torch.randint(2, (90, 4)).float()
    known = torch.rand(90, 4) < 0.7
    y[:, 2], known[:, 3] = 0, False  # Neither column has a ROC curve.
    y[~known] = gap
    assert roc_auc(logits, y) == pytest.approx(np.mean(
        [roc_auc_score(y[known[:, i], i], logits[known[:, i], i])
         for i in (0, 1)]))
    assert micro_f1(logits, y) == pytest.approx(
        f1_score(y[known], logits[known] > 0))


def test_r2():
    y = torch.randn(90, 5).double() * torch.tensor([1, 1e30, 1e-3, 0, 0]) + 7
    out = y + y.std(dim=0) * torch.randn(90, 5) + torch.eye(5)[4]
    assert r2(out, y) == pytest.approx(r2_score(y, out))
    for pair in ((out[:, :1], y[:, 0]), (out[:, 0], y[:, :1])):
        assert r2(*pair) == pytest.approx(r2_score(y[:, 0], out[:, 0]))
    known = torch.rand(90, 5) < 0.7
    known[:, 4] = False
    assert r2(out, y.where(known, math.nan)) == pytest.approx(np.mean(
        [r2_score(y[known[:, i], i], out[known[:, i], i]) for i in range(4)]))


@pytest.mark.parametrize('metric', [roc_auc, micro_f1, r2])
def test_a_label_for_each_output(metric):
    out, y = torch.randn(4, 2), torch.eye(2).repeat(2, 1)
    with pytest.raises(ValueError, match='shapes'):
        metric(out, y[:3])
    with pytest.raises(ValueError, match='No node'):
        metric(out, y * math.nan)
    if metric is not r2:
        with pytest.raises(ValueError, match='0 or 1'):
            metric(out, 2 * y)
    out[0, 1] = math.nan
    assert math.isnan(metric(out, y))


def test_accuracy_refuses_several_labels():
    with pytest.raises(ValueError, match='one class for each node'):
        accuracy(torch.randn(2, 2), torch.eye(2))


@pytest.mark.parametrize('ours, theirs', [
    (roc_auc, roc_auc_score), (average_precision, average_precision_score)])
@pytest.mark.parametrize('num_classes', [2, 4])
def test_rankings_of_classes_and_labels_with_ties(ours, theirs, num_classes):
    logits = torch.randn(20, num_classes).double()[torch.randint(20, (200, ))]
    y, labels = torch.arange(200) % num_classes, torch.rand(logits.shape) < 0.2
    columns = slice(1 if num_classes == 2 else 0, None)
    assert ours(logits, y) == pytest.approx(theirs(
        torch.eye(num_classes)[y][:, columns], logits.softmax(1)[:, columns]))
    assert ours(logits, labels) == pytest.approx(theirs(labels, logits))
