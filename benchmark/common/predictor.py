"""One run of the one-call predictor."""
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch_geometric.data import Data

import torch_geometric_tgcn as tgcn
from torch_geometric_tgcn.predict import NodePredictor

from . import datasets, splits, tasks
from .cli import UsageError, naming
from .settings import Settings
from .store import Record
from .training import percent


def split_graph(settings: Settings, root: Path, seed: int, run: int) -> Data:
    """The graph as it is stored, with the masks that every model gets."""
    graph = datasets.stored_for(settings, root)
    with naming(settings.dataset):
        return datasets.with_split(graph, settings.split, seed + run, run)


def finished(model: NodePredictor) -> NodePredictor:
    """Passes Ctrl-C on, or a part of a fit would be stored as a result."""
    if model.interrupted_:
        raise KeyboardInterrupt
    return model


def fit(settings: Settings, root: Path, seed: int, run: int,
        device: str = 'cpu', labels: int | None = None) -> Record:
    """It sees no test label. Scores are in percent.

    With a number of ``labels``, it gets so many, and all others are the test.
    """
    data = split_graph(settings, root, seed, run)
    if labels is not None:
        data.update(splits.only_so_many(data.y, labels, seed + run))
    shown = Data(x=data.x, edge_index=data.edge_index, num_nodes=len(data.y),
                 edge_weight=data.edge_weight, train_mask=data.train_mask,
                 val_mask=data.val_mask,
                 y=tasks.only_on(data.y, data.train_mask | data.val_mask))
    if labels is not None or settings.split == '20-labels':
        del shown.train_mask, shown.val_mask  # No user splits so few.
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
        finished(model.fit(shown))
    except ValueError as error:
        raise UsageError(f'auto on {settings.dataset}: {error}') from error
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

    extra: Record = {'val_interval': list(map(percent, model.val_interval_))}
    if data.task == 'regression':
        with suppress(ValueError):  # A few labels vouch for no interval.
            low, high = model.predict_interval(shown)
            is_within = (low <= data.y) & (data.y <= high)
            extra['covered'] = percent(float(is_within[
                data.test_mask[:, None] & ~data.y.isnan()].float().mean()))
    return {'val': percent(model.val_score_), 'test': test_score(), **extra,
            'test_without_labels': test_score(read_labels=False),
            'weights': {name: round(float(weight), 4)
                        for name, weight in model.weights_.items()}, **times}
