"""Fits one model to the labels of a graph's nodes, on one split."""
from .consistency import Consistency
from .loop import History, fit
from .metrics import Metric as Metric
from .metrics import accuracy, average_precision, micro_f1, r2, roc_auc

__all__ = ['Consistency', 'History', 'accuracy', 'average_precision', 'fit',
           'micro_f1', 'r2', 'roc_auc']
