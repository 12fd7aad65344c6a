"""One training run."""
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_geometric_tgcn import train

from . import datasets, models, tasks, user_model
from .cli import UsageError, naming
from .fast_peers import use_our_kernels
from .settings import Settings

# Runs that choose settings start here, far from the reported runs' seeds.
CHOICE_SEED = 1000
STEADY_EPOCHS = 5


def split_graph(settings: Settings, root: Path, seed: int, run: int) -> Data:
    """Run i of any model has the seed ``seed + i``, and fixed splits in turn.

    The targets of a regression are standardised, which leaves R2 as it is.
    """
    name, metric = settings.dataset, settings.options.get('metric')
    graph = datasets.load(name, root, settings.split, settings.directed,
                          metric)
    with naming(name):
        data = datasets.with_split(graph, settings.split, seed + run, run)
    if settings.options.get('prepare_features'):
        data.x = datasets.prepared_features(name, root, metric)
    elif data.x is None or not data.x.sum().isfinite():
        fault = ("the key 'x' is missing" if data.x is None else
                 "'x' holds NaN or infinite values")
        raise UsageError(f'{name}: {fault}, which {settings.model} cannot '
                         f'take without --prepare_features')
    elif (settings.model in models.CENTRE_FEATURES
          and name not in datasets.CLASSES):
        data.x = datasets.centred_if_rounded(
            datasets.stored_for(settings, root).x)
    if settings.options.get('rescale'):
        data.x = datasets.rescaled(data.x)
    if data.task == 'regression':
        data.y = tasks.standardised(data.y, data.train_mask)
    return data


def prepare(settings: Settings, root: Path, seed: int, run: int,
            device: str = 'cpu',
            fast_peers: bool = False) -> tuple[torch.nn.Module, Data]:
    """With ``fast_peers``, PyG's models compute the same on our CPU kernels.
    """
    data = split_graph(settings, root, seed, run)
    fast_peers = (fast_peers and device == 'cpu'
                  and not (settings.directed and settings.model == 'cheb'))
    if user_model.is_named_by(settings.model):
        data.x = data.x.to_dense()
        data = data.clone()  # It may write into its inputs.
    elif fast_peers or settings.model not in models.NEED_DENSE_FEATURES:
        data.x = datasets.sparse_if_faster(data.x)
    else:
        data.x = data.x.to_dense()
    torch.manual_seed(seed + run)
    model = models.build(settings, data)
    if not models.reads_weights(settings.model, model):
        data.edge_weight = None
    if fast_peers:
        use_our_kernels(model)
    # Models of one shape then share their dropout masks, which pairs the runs.
    torch.manual_seed(seed + run)
    return model.to(device), data.to(device)


def train_once(
    settings: Settings, root: Path, seed: int, run: int, device: str = 'cpu',
    on_epoch: Callable[[train.History], object] | None = None, *,
    fast_peers: bool = False, scores_test: bool = True,
    edit: Callable[[torch.nn.Module, Data], None] | None = None
) -> tuple[torch.nn.Module, train.History]:
    model, data = prepare(settings, root, seed, run, device, fast_peers)
    if edit is not None:
        edit(model, data)
        model.to(device)
    if not scores_test:
        del data.test_mask
    with _one_line_errors(settings):
        return model, train.fit(
            model, data, task=data.task, metric=getattr(train, data.metric),
            epochs=settings.epochs, lr=settings.lr,
            weight_decay=settings.weight_decay, patience=settings.patience,
            eval_every=settings.options.get('eval_every', 1),
            on_epoch=on_epoch)


@contextlib.contextmanager
def _one_line_errors(settings: Settings) -> Iterator[None]:
    if user_model.is_named_by(settings.model):
        with user_model.one_line_errors(settings.model):
            yield
        return
    try:
        yield
    except (FloatingPointError, ValueError) as error:
        raise UsageError(
            f'{settings.model} on {settings.dataset}: {error}') from error


def steady_val_score(history: train.History) -> float:
    """The best mean over a few epochs in a row.

    The best single epoch would favour settings that merely fluctuate.
    """
    window = min(STEADY_EPOCHS, len(history.val_score))
    return float(np.convolve(history.val_score, np.ones(window) / window,
                             'valid').max())


def training_step(settings: Settings, root: Path,
                  device: str = 'cpu') -> Callable[[], None]:
    """One epoch's forward pass, backward pass and update, warmed up."""
    model, data = prepare(settings, root, 0, 0, device)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr,
                                 weight_decay=settings.weight_decay,
                                 fused=True)
    nodes = data.train_mask.nonzero().flatten()

    def step() -> None:
        update(optimizer, model(data.x, data.edge_index)[nodes], data.y[nodes])

    step()
    return step


def update(optimizer: torch.optim.Optimizer, logits: Tensor, y: Tensor,
           weight: Tensor | None = None) -> None:
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits, y, weight).backward()
    optimizer.step()


def percent(score: float) -> float:
    return round(100 * score, 3)
