"""One run of the one-call predictor."""
import time
from pathlib import Path

import torch
from torch_geometric.data import Data

import torch_geometric_tgcn as tgcn

from . import datasets, tasks
from .cli import UsageError, naming
from .settings import Settings
from .store import Record
from .training import percent


def split_graph(settings: Settings, root: Path, seed: int, run: int) -> Data:
    """The graph as it is stored, with the masks that every model gets."""
    graph = datasets.stored_for(settings, root)
    with naming(settings.dataset):
        return datasets.with_split(graph, settings.split, seed + run, run)


def fit(settings: Settings, root: Path, seed: int, run: int,
        device: str = 'cpu') -> Record:
    """It sees no test label. Scores are in percent."""
    data = split_graph(settings, root, seed, run)
    shown = Data(x=data.x, edge_index=data.edge_index, num_nodes=len(data.y),
                 edge_weight=data.edge_weight, train_mask=data.train_mask,
                 val_mask=data.val_mask,
                 y=tasks.only_on(data.y, data.train_mask | data.val_mask))
    kind = (tgcn.NodeRegressor if data.task == 'regression' else
            tgcn.NodeClassifier)
    options = settings.model_options
    if settings.dataset in datasets.LISTED_ONCE:
        options.setdefault('directed', False)
    if data.task == 'regression':  # The other models take them as well.
        options['keep_outliers'] = True
    model = kind(seed=seed + run, metric=data.metric, device=device,
                 progress_bar=False, **options)
    cpu_start, start = time.process_time(), time.perf_counter()
    try:
        model.fit(shown)
    except ValueError as error:
        raise UsageError(f'auto on {settings.dataset}: {error}') from error
    if model.interrupted_:  # Or a part of a fit would be stored as a result.
        raise KeyboardInterrupt
    times = {'cpu_seconds': round(time.process_time() - cpu_start, 2),
             'seconds': round(time.perf_counter() - start, 2),
             'threads': torch.get_num_threads(), 'device': device}

    def test_score(**choice: bool) -> float:
        if data.task == 'regression':
            out = model.predict(shown, **choice).cpu().reshape(data.y.shape)
        elif data.task == 'multilabel':
            out = model.predict_proba(shown, **choice).cpu() - 0.5
        else:  # A class may have test nodes alone.
            known = model.predict_proba(shown, **choice).cpu()
            out = known.new_zeros(len(known), tasks.num_outputs(data.y))
            out[:, torch.as_tensor(model.classes_).cpu()] = known
        return percent(tasks.score(data, out, data.test_mask))

    return {'val': percent(model.val_score_), 'test': test_score(),
            'test_without_labels': test_score(read_labels=False),
            'weights': {name: round(float(weight), 4)
                        for name, weight in model.weights_.items()}, **times}
