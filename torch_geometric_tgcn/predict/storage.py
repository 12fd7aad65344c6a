"""The file of a predictor.

It is a safetensors file. Its metadata holds ``format``, ``version``, as
JSON the ``model``, which is all but the tensors, and a ``checksum`` of both.
"""
import json
import math
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import load
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from ..files import read_metadata, write_tensors
from .aggregates import Aggregates
from .edge_summaries import EdgeSummaries
from .features import Features
from .fitted import Fitted
from .labels import Targets
from .mixture import Blend, Member, Mixture, blend_name
from .readable import Readable
from .report import Scores

FORMAT = 'torch_geometric_tgcn.predictor'
VERSIONS = ('1', '2', '3')
PARTS = {'features': Features, 'targets': Targets, 'readable': Readable,
         'aggregates': Aggregates, 'edge_summaries': EdgeSummaries}


def write(file: Path, fitted: Fitted, options: dict[str, Any]) -> None:
    mixture, tensors = fitted.mixture, {}
    model = {**fitted._asdict(), 'options': options}
    for name in _parts(model):
        values, model[name] = model[name]._asdict(), {}
        for key, value in values.items():
            if isinstance(value, Tensor):
                tensors[f'{name}/{key}'] = value
            else:
                model[name][key] = value
    model['mixture'] = {
        'metric': mixture.metric, 'num_val': mixture.num_val,
        'reach': mixture.reach, 'base': mixture.base,
        'blends': {key: one._asdict() for key, one in mixture.blends.items()},
        'members': [{key.name: getattr(member, key.name)
                     for key in fields(member) if key.name != 'copies'}
                    for member in mixture.members]}
    for member in mixture.members:
        for i, state in enumerate(member.copies):
            tensors |= {f'members/{member.name}/{i}/{key}': value
                        for key, value in state.items()}
    tensors = {key: value.contiguous().clone()
               for key, value in tensors.items()}
    text = json.dumps(model, default=lambda number: number.item())  # NumPy's.
    write_tensors(file, tensors, {'format': FORMAT, 'version': VERSIONS[-1],
                                  'model': text,
                                  'checksum': _checksum(text, tensors)})


def read(file: Path) -> tuple[Fitted, dict[str, Any]]:
    """Returns the fit, and the options of its predictor."""
    metadata = read_metadata(file, FORMAT, VERSIONS, 'predictor',
                             'NodeClassifier.save')
    # The reader for torch fails on an empty tensor in safetensors 0.4.
    tensors = {key: torch.from_numpy(value.copy())
               for key, value in load(file.read_bytes()).items()}

    def under(prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): value
                for key, value in tensors.items() if key.startswith(prefix)}

    try:
        if metadata['checksum'] != _checksum(metadata['model'], tensors):
            raise ValueError('its checksum differs')
        model = json.loads(metadata['model'])
        if metadata['version'] == '1':
            model['reading'] = 'version 1'
        folder = 'members/'
        if int(metadata['version']) < 3:
            _upgrade(model)
            folder = ''
        for name in _parts(model):
            model[name] = PARTS[name](**model[name], **under(f'{name}/'))
        mixture = model['mixture']
        mixture['members'] = [Member(**one, copies=[
            under(f"{folder}{one['name']}/{i}/")
            for i in range(len(one['factors']))]) for one in mixture['members']
        ]
        mixture['blends'] = {name: Blend(**one)
                             for name, one in mixture['blends'].items()}
        model['mixture'] = Mixture(model['targets'].task, **mixture)
        model['scores'] = {name: Scores(*one)
                           for name, one in model['scores'].items()}
        options = model.pop('options')
        return Fitted(**model), options
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"'{file}' is damaged ({error!r}). Copy or save it "
                         f"again") from error


def _parts(model: dict[str, Any]) -> list[str]:
    return [name for name in PARTS if model[name] is not None]


def _upgrade(model: dict[str, Any]) -> None:
    """Before version 3, the weights followed from the members' scores."""
    mixture = model['mixture']
    count, blends = mixture['num_val'], {}
    for labels, directions in product((False, True), repeat=2):
        scores = {one['name']: one['score'] for one in mixture['members']
                  if one['factors'] and (labels or not one['reads_labels'])
                  and (directions or not one['is_directed'])}
        best = max(scores.values())
        share = min(max(best, 1 / (count + 1)), 1 - 1 / (count + 1))
        error = math.sqrt(share * (1 - share) / count)
        shares = {name: weight for name, score in scores.items()
                  if (weight := math.exp(-((best - score) / error))) >= 0.01}
        blends[blend_name(labels, directions)] = {'weights': {
            name: one / sum(shares.values()) for name, one in shares.items()}}
    mixture.update(blends=blends, reach=2, base=[0.0])
    model.update(scores={}, aggregates=None, edge_summaries={}, layout=None)


def _checksum(model: str, tensors: dict[str, Tensor]) -> str:
    return xxh3_128_hexdigest(b''.join([model.encode(), *(
        tensors[key].numpy().tobytes() for key in sorted(tensors))]))
