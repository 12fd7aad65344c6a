"""One training run."""
from collections.abc import Callable
from pathlib import Path

import torch
from torch_geometric.data import Data

from torch_geometric_tgcn import train

from . import datasets, models
from .cli import UsageError
from .settings import Settings


def prepare(settings: Settings, root: Path, seed: int, run: int,
            device: str = 'cpu') -> tuple[torch.nn.Module, Data]:
    """Run i of any model has the seed ``seed + i`` and fixed split i mod 10.
    """
    graph = datasets.load(settings.dataset, root, settings.split,
                          settings.directed)
    data = datasets.with_split(graph, settings.split, seed + run, run)
    if settings.model != 'gcn':  # That one is PyG's recipe, on dense features.
        data.x = datasets.sparse_if_faster(data.x)
    torch.manual_seed(seed + run)
    model = models.build(settings, data)
    # Models of one shape then share their dropout masks, which pairs the runs.
    torch.manual_seed(seed + run)
    return model.to(device), data.to(device)


def train_once(
    settings: Settings, root: Path, seed: int, run: int, device: str = 'cpu',
    on_epoch: Callable[[train.History], object] | None = None
) -> tuple[torch.nn.Module, train.History]:
    model, data = prepare(settings, root, seed, run, device)
    by_auc = settings.dataset in datasets.SCORED_BY_AUC
    try:
        return model, train.fit(
            model, data, epochs=settings.epochs, lr=settings.lr,
            weight_decay=settings.weight_decay, patience=settings.patience,
            metric=train.roc_auc if by_auc else train.accuracy,
            on_epoch=on_epoch)
    except FloatingPointError as error:
        raise UsageError(
            f'{settings.model} on {settings.dataset}: {error}') from error


def training_step(settings: Settings, root: Path,
                  device: str = 'cpu') -> Callable[[], None]:
    """One epoch's forward pass, backward pass and update, warmed up."""
    model, data = prepare(settings, root, 0, 0, device)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr,
                                 weight_decay=settings.weight_decay,
                                 fused=True)
    nodes = data.train_mask.nonzero().flatten()

    def step() -> None:
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)[nodes]
        torch.nn.functional.cross_entropy(logits, data.y[nodes]).backward()
        optimizer.step()

    step()
    return step


def metric_name(dataset: str) -> str:
    return 'ROC AUC' if dataset in datasets.SCORED_BY_AUC else 'accuracy'
