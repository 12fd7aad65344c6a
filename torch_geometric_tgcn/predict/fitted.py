"""All that a fit leaves, and its file.

It is a safetensors file. Its metadata holds ``format``, ``version``, as
JSON the ``model``, which is all but the tensors, and a ``checksum`` of both.
"""
import json
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.numpy import load
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from .. import draws
from ..files import read_metadata, write_tensors
from .features import Features
from .graph import Reading
from .labels import Targets
from .mixture import Member, Mixture
from .networks import build
from .readable import Readable

FORMAT = 'torch_geometric_tgcn.predictor'
VERSIONS = ('1', '2')
CPU = torch.device('cpu')


class Fitted(NamedTuple):
    features: Features
    targets: Targets
    readable: Readable
    mixture: Mixture
    is_weighted: bool  # By weights that differ. Repeats do not count.
    reading: Reading
    val_score: float
    was_interrupted: bool


PARTS = {'features': Features, 'targets': Targets, 'readable': Readable}


def write(file: Path, fitted: Fitted, options: dict[str, Any]) -> None:
    mixture, tensors = fitted.mixture, {}
    model = {**fitted._asdict(), 'options': options}
    for name in PARTS:
        values, model[name] = model[name]._asdict(), {}
        for key, value in values.items():
            if isinstance(value, Tensor):
                tensors[f'{name}/{key}'] = value
            else:
                model[name][key] = value
    model['mixture'] = {
        'metric': mixture.metric, 'num_val': mixture.num_val,
        'members': [{key.name: getattr(member, key.name)
                     for key in fields(member) if key.name != 'copies'}
                    for member in mixture.members]}
    for member in mixture.members:
        for i, network in enumerate(member.copies):
            tensors |= network.state_dict(prefix=f'{member.name}/{i}/')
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
        for name, kind in PARTS.items():
            model[name] = kind(**model[name], **under(f'{name}/'))
        members = [Member(**one) for one in model['mixture'].pop('members')]
        for member in members:
            for i in range(len(member.factors)):
                with draws.seeded(0, CPU):
                    network = build(member.network, member.options, CPU)
                network.load_state_dict(under(f'{member.name}/{i}/'))
                member.copies.append(network.eval())
        model['mixture'] = Mixture(model['targets'].task, members=members,
                                   **model['mixture'])
        options = model.pop('options')
        return Fitted(**model), options
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"'{file}' is damaged ({error!r}). Copy or save it "
                         f"again") from error


def _checksum(model: str, tensors: dict[str, Tensor]) -> str:
    return xxh3_128_hexdigest(b''.join([model.encode(), *(
        tensors[key].numpy().tobytes() for key in sorted(tensors))]))
