"""Checks that contenders agree, and then times them."""
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from common import datasets, timing
from common.cli import UsageError
from torch_geometric_tgcn import backend
from torch_geometric_tgcn.backends.triton import can_launch

from .dgl_peer import DglProcess

GRAPHS = ('Cora', 'PubMed', 'Computers', 'Tolokers', 'generated')
GENERATED_SIZE = (170_000, 2_500_000)
PLAIN, FAST = 'plain', 'fast'
CACHED = ', cached'  # Ends the name of our layer with `cached=True`.
OUTPUT, INPUT = 'output', 'input'

Results = dict[str, Tensor]
Times = dict[str, dict[str, float]]


@dataclass
class Contender:
    """``step`` is timed, and ``results`` is compared. They may be the same."""
    step: timing.Step
    results: Callable[[], Results]

    @staticmethod
    def of(module: Callable[..., Tensor], x: Tensor, grad: Tensor | None,
           *graph: Any, **leaves: Tensor) -> 'Contender':
        """Both passes of a layer, or inference where ``grad`` is None."""
        if isinstance(module, torch.nn.Module):
            leaves.update(module.named_parameters())
        names, tensors = [INPUT, *leaves], [x, *leaves.values()]

        def step() -> Results:
            with torch.set_grad_enabled(grad is not None):
                out = module(x, *graph)
            if grad is None:
                return {OUTPUT: out}
            grads = torch.autograd.grad(out, tensors, grad)
            return dict(zip(names, grads, strict=True), output=out.detach())

        return Contender(step, step)

    def fused(self, wanted: bool) -> 'Contender':
        """The same layers, with or without the fused kernels.

        The two share the layers' caches. So on a stream of new graphs, each
        graph displaces the last, and neither finds what the other built.
        """
        def switched(call: Callable[[], Any]) -> Callable[[], Any]:
            def run() -> Any:
                backend.use_fused = wanted
                return call()
            return run

        step = switched(self.step)
        return Contender(step, step if self.results is self.step else
                         switched(self.results))


@dataclass
class Bench:
    """What a run was asked to measure, and where."""
    root: Path
    device: str
    quick: bool
    graphs: Sequence[str] = GRAPHS
    widths: Sequence[int] = (64, )
    threads: Sequence[int] = (2, )
    dgl: DglProcess | None = None

    @property
    def on_cpu(self) -> bool:
        return torch.device(self.device).type == 'cpu'

    @property
    def has_kernels(self) -> bool:
        """Whether Numba's can run on this device, or Triton's."""
        return (backend.has_fused() if self.on_cpu else
                can_launch(torch.empty(0, device=self.device).device))

    def graph(self, name: str) -> tuple[Tensor, int]:
        if name == 'generated':
            num_nodes, num_edges = map(self.size, GENERATED_SIZE)
            return _generated(num_nodes, num_edges).to(self.device), num_nodes
        data = datasets.load(name, self.root)
        return data.edge_index.to(self.device), data.num_nodes

    def size(self, full: int) -> int:
        """An accelerator needs the full size to show more than its latency."""
        return full // 100 if self.quick and self.on_cpu else full

    def signals(self, num_nodes: int, width: int,
                dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        x, grad = (torch.randn(num_nodes, width, device=self.device,
                               dtype=dtype) for _ in range(2))
        return x.requires_grad_(), grad

    def both_ways(self, ours: Contender,
                  suffix: str = '') -> dict[str, Contender]:
        ways = {PLAIN + suffix: ours.fused(False)}
        if self.has_kernels:
            ways[FAST + suffix] = ours.fused(True)
        return ways

    def race(self, ours: Contender, peers: dict[str, Contender]) -> Times:
        """Times ours both ways, against peers of which the best counts."""
        return self.time({**self.both_ways(ours), **peers}, rivals=list(peers))

    def time(self, contenders: dict[str, Contender],
             rivals: Sequence[str] = ()) -> Times:
        with _switch_restored(), timing.on_device(self.device):
            check_agreement(contenders)
            for contender in contenders.values():
                if contender.step is not contender.results:
                    contender.step()  # The others are warm from the check.
            return timing.take_turns(
                {name: c.step for name, c in contenders.items()},
                3 if self.quick else 11, seconds=1.5, rivals=rivals)

    def peaks(self, contenders: dict[str, Contender]) -> Times:
        with _switch_restored():
            peaks = {name: timing.peak_megabytes(c.step, self.device)
                     for name, c in contenders.items()}
        return {name: {'peak_mb': round(peak, 2)}
                for name, peak in peaks.items() if peak is not None}


def check_agreement(contenders: dict[str, Contender]) -> None:
    """Refuses any contender whose results differ from the first one's."""
    (first, reference), *others = contenders.items()
    wanted = reference.results()
    for name, contender in others:
        found = contender.results()
        # A parameter's gradient may be one number, which cancels to near zero.
        # So those that both contenders have are compared as one vector.
        shared = sorted((found.keys() & wanted.keys()) - {OUTPUT, INPUT})
        groups = [[key] for key in (OUTPUT, INPUT) if key in wanted]
        for keys in [*groups, shared]:
            error = sum((found[k] - wanted[k]).norm()**2 for k in keys)**0.5
            size = sum(wanted[k].norm()**2 for k in keys)**0.5
            if not error <= 1e-4 * size:
                raise UsageError(f'{name} and {first} give different results '
                                 f"for: {', '.join(keys)}")


@contextmanager
def _switch_restored() -> Iterator[None]:
    before = backend.use_fused
    try:
        yield
    finally:
        backend.use_fused = before


_generated = cache(datasets.skewed_graph)
