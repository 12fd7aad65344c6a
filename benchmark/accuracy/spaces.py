"""What the search may vary, and where its first trials start."""
import json
from dataclasses import fields
from typing import Any

import xxhash
from optuna.distributions import BaseDistribution
from optuna.distributions import CategoricalDistribution as Choice
from optuna.distributions import FloatDistribution as Range

from common.models import settings_for
from common.settings import Settings

FIXED = {'hidden': 64, 'epochs': 300, 'patience': 50}

Space = dict[str, tuple[Any, BaseDistribution]]

COMMON: Space = {
    'lr': (0.01, Range(0.004, 0.05, log=True)),
    'weight_decay': (5e-4, Range(1e-5, 2e-2, log=True)),
    'dropout': (0.5, Range(0.0, 0.8, step=0.1)),
}
# TaylorNet does this for itself.
PEERS: Space = {'rescale': (False, Choice([False, True]))}
OWN: dict[str, Space] = {
    'mlp': {},
    'gcn': {},
    'gat': {},
    'appnp': {'alpha': (0.1, Range(0.05, 0.95, log=True))},
    'gcnii': {
        'layers': (8, Choice([2, 4, 8])),
        'alpha': (0.1, Range(0.1, 0.9, log=True)),
        'theta': (0.5, Range(0.3, 1.5)),
        'conv_decay': (0.01, Range(1e-5, 0.1, log=True)),
    },
    'cheb': {'K': (2, Choice([1, 2, 3]))},
    'taylornet': {
        'dropout': (0.7, COMMON['dropout'][1]),
        'input_dropout': (0.5, COMMON['dropout'][1]),
        'teleport': (1.0, Choice([1.0, 0.1])),
        'theta_scale': (1.0, Range(0.1, 3.0, log=True)),
    },
}


def space(model: str) -> Space:
    return {**COMMON, **({} if model == 'taylornet' else PEERS), **OWN[model]}


def first_trials(model: str) -> list[dict[str, Any]]:
    """The defaults, and for a peer the same on rescaled features."""
    start = {name: value for name, (value, _) in space(model).items()}
    rescaled = [{**start, 'rescale': True}] if 'rescale' in start else []
    return [start, *rescaled]


def digest(model: str) -> str:
    """Changes with the space, so that no search resumes another's trials."""
    ranges = {name: (start, vars(allowed))
              for name, (start, allowed) in space(model).items()}
    return xxhash.xxh32_hexdigest(
        json.dumps([FIXED, ranges], sort_keys=True).encode())


def to_settings(dataset: str, split: str, model: str,
                values: dict[str, Any]) -> Settings:
    values = {name: float(f'{value:.3g}') if isinstance(value, float) else
              value for name, value in {**FIXED, **values}.items()}
    known = {field.name: values.pop(field.name) for field in fields(Settings)
             if field.name in values}
    return settings_for(dataset, model, split, **known, options=values)
