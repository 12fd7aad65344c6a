"""Divides the labelled nodes among training, validation and test."""
import torch
from torch import Tensor
from torch_geometric.data import Data

from .cli import UsageError
from .tasks import is_labelled

MASKS = ('train_mask', 'val_mask', 'test_mask')
# Where the shares of training and validation nodes end.
SHARES = {'random': (0.1, 0.4), '60/20/20': (0.6, 0.8)}
DRAWN = (*SHARES, 'per-class', '20-labels')
STORED = ('public', 'geom-gcn', 'own')
# The sizes in PyG's `benchmark/citation`.
TRAIN_PER_CLASS, NUM_VAL, NUM_TEST = 20, 500, 1000
FEW_LABELS = [15, 20]  # Where a class's training and validation nodes end.


def masks(data: Data, split: str, seed: int, run: int) -> dict[str, Tensor]:
    """A drawn split follows the seed, and stored ones take turns by run."""
    generator, labelled = torch.Generator().manual_seed(seed), is_labelled(
        data.y)
    if split in SHARES:
        count = int(labelled.sum())
        ends = [round(share * count) for share in SHARES[split]]
        found = _draw(labelled, [*ends, count], generator)
    elif split == 'per-class':
        found = _per_class(data.y, generator)
    elif split == '20-labels':
        train, val = _from_each_class(data.y, FEW_LABELS, generator)
        found = [train, val, labelled & ~train & ~val]
    else:
        tables = [data[key].reshape(len(labelled), -1) for key in MASKS]
        found = [table[:, run % table.size(1)].bool() & labelled
                 for table in tables]
    for key, mask in zip(MASKS, found, strict=True):
        if not mask.any():
            raise UsageError(f"the '{split}' split of run {run} has no "
                             f"labelled node in its '{key}'")
    return dict(zip(MASKS, found, strict=True))


def only_so_many(y: Tensor, count: int, seed: int) -> dict[str, Tensor]:
    """So many training nodes, and all other labelled ones for the test."""
    return dict(zip(MASKS, _draw(is_labelled(y), [count, count, len(y)],
                                 torch.Generator().manual_seed(seed)),
                    strict=True))


def _draw(among: Tensor, ends: list[int],
          generator: torch.Generator) -> list[Tensor]:
    """Shuffles these nodes, and cuts them at the ends."""
    rank = torch.full(among.shape, -1).masked_scatter(
        among, torch.randperm(int(among.sum()), generator=generator))
    return [(start <= rank) & (rank < end)
            for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def _from_each_class(y: Tensor, ends: list[int],
                     generator: torch.Generator) -> list[Tensor]:
    if y.dim() > 1:
        raise UsageError('this split needs one class a node')
    drawn = [_draw(y == label, ends, generator)
             for label in range(int(y.max()) + 1)]
    return [torch.stack(part).any(dim=0) for part in zip(*drawn, strict=True)]


def _per_class(y: Tensor, generator: torch.Generator) -> list[Tensor]:
    train, = _from_each_class(y, [TRAIN_PER_CLASS], generator)
    rest = (y >= 0) & ~train
    if rest.sum() <= NUM_VAL:
        raise UsageError(
            f"the 'per-class' split takes {TRAIN_PER_CLASS} nodes of each "
            f"class and {NUM_VAL} for validation, which leaves none of "
            f"{int((y >= 0).sum())} to test on; use --split 60/20/20")
    return [train, *_draw(rest, [NUM_VAL, NUM_VAL + NUM_TEST], generator)]
