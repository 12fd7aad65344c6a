"""The predictor's baselines, each with a few settings to choose from.

All get the predictor's features. A model's candidates are the same on every
graph, and run from strong regularisation for few labels to little for many.
"""
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from common.models import settings_for
from common.runner import Runner
from common.settings import Settings

from .runs import repeat, scores_of

LABELS = {'mlp': 'MLP', 'gcn': 'GCN', 'sage': 'GraphSAGE', 'appnp': 'APPNP',
          'resgcn': 'Residual GCN', 'lightgbm': 'LightGBM',
          'propagation': 'Label propagation', 'taylornet': 'TaylorNet'}
NETWORK = {'hidden': 64, 'epochs': 400, 'patience': 48, 'eval_every': 3}
USUAL = {'lightgbm': {'lr': 0.1, 'epochs': 500, 'patience': 20},
         'propagation': {'layers': 50}}
FEW = {'dropout': 0.7, 'weight_decay': 5e-3}
SOME = {'dropout': 0.5, 'weight_decay': 5e-4}
MANY = {'dropout': 0.2, 'weight_decay': 5e-5}
# For a table of a few columns, of which the model can spare none.
TABLE = {'dropout': 0.0, 'weight_decay': 1e-5, 'layers': 3}
CANDIDATES: dict[str, list[dict[str, Any]]] = {
    'mlp': [FEW, SOME, MANY, TABLE],
    'gcn': [FEW, SOME, MANY, TABLE],
    'sage': [FEW, SOME, MANY, TABLE],
    'appnp': [{**FEW, 'alpha': 0.1}, {**SOME, 'alpha': 0.1},
              {**SOME, 'alpha': 0.9, 'K': 2}, {**TABLE, 'alpha': 0.4, 'K': 4}],
    'resgcn': [
        {'layers': 3, 'dropout': 0.5, 'input_dropout': 0.7,
         'weight_decay': 5e-3, 'own_weights': False},
        {**SOME, 'layers': 3, 'input_dropout': 0.4},
        {'layers': 10, 'hidden': 32, 'dropout': 0.15, 'weight_decay': 0.0,
         'patience': 90}],
    'lightgbm': [
        {},
        {'num_leaves': 4, 'min_data_in_leaf': 5, 'feature_fraction': 0.3},
        {'num_leaves': 15, 'min_data_in_leaf': 10, 'feature_fraction': 0.3}],
    'propagation': [{'alpha': 0.5}, {'alpha': 0.9}, {'alpha': 0.99}],
    'taylornet': [{}, {'teleport': 0.1}, {**MANY, 'input_dropout': 0.0}],
}
# A run of the search has few validation nodes, or few positives, on these.
CHOICE_RUNS = {'Texas': 5, 'Wisconsin': 5, 'london_income': 3,
               'books_outliers': 5}


def candidates(dataset: str, split: str, model: str) -> list[Settings]:
    found = []
    for changes in CANDIDATES[model]:
        options = {**USUAL.get(model, NETWORK), **changes,
                   'prepare_features': True}
        own = {field.name: options.pop(field.name)
               for field in fields(Settings)
               if field.name in options and field.name != 'K'}  # APPNP's own.
        found.append(settings_for(dataset, model, split, **own,
                                  options=options))
    return found


def choose(runner: Runner,
           tasks: Sequence[tuple[str, str]]) -> dict[tuple, Settings]:
    """The best on validation nodes, for each data set, split and model."""
    plan = {(*task, model): candidates(*task, model)
            for task in tasks for model in LABELS}
    scores = scores_of(runner, {
        (cell, i): repeat(runner, settings, CHOICE_RUNS.get(cell[0], 1),
                          for_choice=True)
        for cell, choices in plan.items()
        for i, settings in enumerate(choices)}, 'val')
    return {cell: choices[max(range(len(choices)),
                              key=lambda i: scores[cell, i].mean())]
            for cell, choices in plan.items()}
