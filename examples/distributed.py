"""Trains on mini-batches in several processes, with checkpoints.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py

It uses NCCL where there are GPUs, and else gloo. After a failure, the same
command resumes from the last finished epoch.
"""
import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.distributed as dist
import xxhash
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, Sampler
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB

from torch_geometric_tgcn import NodeTaylorConv, TaylorGCN, transforms

HIDDEN, LEARNING_RATE = 64, 0.01


def load_graph() -> Data:
    """Put your own graph here. In this one, most edges stay in a class."""
    nodes, classes, edges = 2000, 4, 10_000
    torch.manual_seed(0)
    y = torch.arange(nodes) % classes
    source, target = torch.randint(nodes, (2, edges))
    target = torch.where(
        torch.rand(edges) < 0.7, target - y[target] + y[source], target)
    pairs = torch.stack([source, target])
    is_train = torch.rand(nodes) < 0.6
    return Data(x=torch.randn(nodes, 16) + torch.eye(classes, 16)[y], y=y,
                edge_index=torch.cat([pairs, pairs.flip(0)], dim=1),
                train_mask=is_train, val_mask=~is_train)


class FromPowers(torch.nn.Module):
    """DDP sees only ``forward``, so that has to call the layer."""
    def __init__(self, data: Data) -> None:
        super().__init__()
        # Where they outgrow memory, `save` them once, and `Powers.load` here.
        self.powers = transforms.Powers.compute(data, 1)
        self.y = data.y
        self.conv = NodeTaylorConv(data.num_features, HIDDEN, data.num_nodes)
        self.head = torch.nn.Linear(HIDDEN, int(data.y.max()) + 1)

    def batches(self, nodes: Tensor, size: int, sampler: Sampler) -> Iterable:
        return DataLoader(nodes, size, sampler=sampler)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.conv.forward_precomputed(self.powers, rows).relu()
        return self.head(hidden), self.y[rows].to(hidden.device)


class FromSamples(torch.nn.Module):
    def __init__(self, data: Data, num_neighbors: int = 10) -> None:
        super().__init__()
        self.data = transforms.GCNMatrix()(data)
        self.gcn = TaylorGCN(data.num_features, HIDDEN, 2,
                             int(data.y.max()) + 1, conv=NodeTaylorConv,
                             num_nodes=data.num_nodes, normalize=False)
        self.fan_out = [num_neighbors] * self.gcn.num_hops

    def batches(self, nodes: Tensor, size: int, sampler: Sampler) -> Iterable:
        # torch-sparse draws uniformly only with replacement.
        return NeighborLoader(self.data, self.fan_out, nodes, batch_size=size,
                              sampler=sampler, replace=not WITH_PYG_LIB,
                              transform=transforms.RescaleSampled())

    def forward(self, batch: Data) -> tuple[Tensor, Tensor]:
        batch = batch.to(next(self.parameters()).device)
        out = self.gcn(batch.x, batch.edge_index, batch.edge_weight,
                       n_id=batch.n_id)
        return out[:batch.batch_size], batch.y[:batch.batch_size]


WAYS = {'powers': FromPowers, 'sampling': FromSamples}


def fingerprint(data: Data) -> str:
    """Keeps a run from resuming with the weights of another graph."""
    digest = xxhash.xxh3_64()
    for key in sorted(data.keys()):
        if isinstance(data[key], Tensor):
            digest.update(data[key].reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def save_atomically(state: dict, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f'{file.name}.partial')
    with partial.open('wb') as stream:
        torch.save(state, stream)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


def resume(file: Path, settings: dict, model: torch.nn.Module,
           optimizer: torch.optim.Optimizer) -> int:
    """Returns the number of finished epochs. Only rank 0 needs the file."""
    found = [None]
    if dist.get_rank() == 0 and file.exists():
        found = [torch.load(file, map_location='cpu')]
    dist.broadcast_object_list(found)
    state, = found
    if state is None:
        return 0
    if state['settings'] != settings:
        raise SystemExit(f"{file} is from a run with {state['settings']}, "
                         f"not {settings}. Name another --checkpoint")
    model.load_state_dict(state['model'])
    optimizer.load_state_dict(state['optimizer'])
    return state['epochs']


@torch.no_grad()
def accuracy(model: torch.nn.Module, nodes: Tensor, size: int) -> float:
    counts = next(model.parameters()).new_zeros(2, dtype=torch.int64)
    share = range(dist.get_rank(), len(nodes), dist.get_world_size())
    for batch in model.eval().batches(nodes, size, share):
        logits, y = model(batch)
        counts[0] += (logits.argmax(dim=1) == y).sum()
        counts[1] += len(y)
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def train(args: argparse.Namespace, device: torch.device) -> None:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    data = load_graph()
    train_nodes, val_nodes = (mask.nonzero().flatten()
                              for mask in (data.train_mask, data.val_mask))
    torch.manual_seed(0)
    model = WAYS[args.way](data).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    settings = {'way': args.way, 'batch_size': args.batch_size,
                'world_size': world_size, 'lr': LEARNING_RATE,
                'graph': fingerprint(data)}
    finished = resume(args.checkpoint, settings, model, optimizer)
    if finished and rank == 0:
        print(f'Resuming after epoch {finished}', flush=True)

    parallel = DistributedDataParallel(model)
    # It gives the ranks equal batches, so their mean gradient is the whole's.
    sampler = DistributedSampler(train_nodes)
    batches = model.batches(train_nodes, args.batch_size, sampler)
    for epoch in range(finished + 1, args.epochs + 1):
        # An epoch's draws depend on nothing earlier, so a restart repeats it.
        sampler.set_epoch(epoch)
        torch.manual_seed(epoch * world_size + rank)
        model.train()
        for batch in batches:
            optimizer.zero_grad()
            cross_entropy(*parallel(batch)).backward()
            optimizer.step()

        score = accuracy(model, val_nodes, args.batch_size)
        if rank == 0:
            save_atomically({'settings': settings, 'epochs': epoch,
                             'model': model.state_dict(),
                             'optimizer': optimizer.state_dict()},
                            args.checkpoint)
            print(f'Epoch {epoch}: validation accuracy {score:.3f}',
                  flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument('--way', choices=WAYS, default='powers',
                        help='sampling needs pyg-lib or torch-sparse')
    parser.add_argument('--epochs', type=int, default=10)
    parser.add_argument('--batch_size', type=int, default=128,
                        help='nodes for each process')
    parser.add_argument('--checkpoint', type=Path,
                        help='default: results/distributed-WAY.pt')
    args = parser.parse_args()
    args.checkpoint = (args.checkpoint or
                       Path(f'results/distributed-{args.way}.pt')).expanduser()
    if 'LOCAL_RANK' not in os.environ:
        parser.error('start this script with torchrun; see --help')

    device = torch.device('cpu')
    if torch.cuda.is_available():
        count = torch.cuda.device_count()
        if int(os.environ['LOCAL_WORLD_SIZE']) > count:
            parser.error(f'each process needs a GPU, and there are {count}; '
                         f'start fewer, or set CUDA_VISIBLE_DEVICES=""')
        device = torch.device('cuda', int(os.environ['LOCAL_RANK']))
        torch.cuda.set_device(device)
    dist.init_process_group('nccl' if device.type == 'cuda' else 'gloo')
    try:
        train(args, device)
    finally:
        dist.destroy_process_group()


if __name__ == '__main__':
    main()
