"""Run by torchrun: saves the gradients of two ranks, and of one process."""
import copy
import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

example, way, folder = sys.argv[1:]
names = runpy.run_path(example)
dist.init_process_group('gloo')
rank = dist.get_rank()

data = names['load_graph']()
torch.manual_seed(rank)  # DDP has to make the replicas equal.
model = names['WAYS'][way](data, *[-1] * (way == 'sampling'))
for parameter in model.parameters():
    parameter.data.uniform_(-1, 1)
parallel = DistributedDataParallel(model)
alone = copy.deepcopy(model)

nodes = torch.arange(0, 200, 5)
own, = model.batches(nodes, 20, range(rank, 40, 2))
cross_entropy(*parallel(own)).backward()
joined, = alone.batches(nodes, 40, range(40))
cross_entropy(*alone(joined)).backward()

torch.save([{name: p.grad for name, p in module.named_parameters()}
            for module in (model, alone)], Path(folder) / f'{rank}.pt')
dist.destroy_process_group()
