"""Times whole programs and single layers against their peers, in turns.

Keep the machine idle meanwhile. Install torch-sparse to include it as a peer,
and the extra "fast" to time our layers with and without it.
"""
import argparse
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch
from torch_geometric.typing import WITH_TORCH_SPARSE
from tqdm import tqdm

from common import cli, files, outputs, timing
from common.cli import number
from common.store import Record, locate
from speed import layers, programs, report, runs
from speed.contest import GRAPHS, Bench
from speed.dgl_peer import dgl_process

CASES = {**programs.CASES, **layers.CASES}
NEED_DATA = ('sparse_features', 'graph_classifier', 'link_prediction')
QUICK_CASES = [case for case in CASES if case not in (*NEED_DATA, 'compiled')]
WIDTHS = (16, 32, 64, 100, 256)
GPU_TABLES = ('programs', 'others', 'layer', 'training', 'inference',
              'machine')
FEWER_GRAPHS = ('Cora', 'Computers', 'generated')


def plan(args: argparse.Namespace, bench: Bench) -> dict[str, Bench]:
    """Each case to run, with its graphs."""
    cases = args.case or (QUICK_CASES if args.quick else CASES)
    if 'neighbor_loader' in cases and not programs.HAS_SAMPLER:
        print('neighbor_loader is left out: it needs pyg-lib or torch-sparse.',
              file=sys.stderr)
        cases = [case for case in cases if case != 'neighbor_loader']
    return {case: replace(bench, graphs=args.graph or (
        ['generated'] if args.quick else
        GRAPHS if case == 'layer' else FEWER_GRAPHS)) for case in cases}


def versions(bench: Bench) -> dict[str, str]:
    found = files.versions()
    if WITH_TORCH_SPARSE:
        found['torch_sparse'] = version('torch_sparse')
    if bench.has_kernels:
        compiler = 'numba' if bench.on_cpu else 'triton'
        found[compiler] = import_module(compiler).__version__
    return {**found, **(bench.dgl.versions if bench.dgl else {})}


def records_of(case: str, bench: Bench) -> Iterator[Record]:
    torch.manual_seed(0)
    torch.set_num_threads(max(bench.threads))
    torch.compiler.reset()
    for record in CASES[case](bench):
        yield {'case': case, 'threads': torch.get_num_threads(), **record}


def measure(args: argparse.Namespace, bench: Bench) -> Record:
    stored = runs.read(args.json) if args.merge else None
    benches = plan(args, bench)
    for case in benches.keys() & layers.CASES:
        for name in benches[case].graphs:
            bench.graph(name)  # Missing data shows before anything is timed.

    run = {'format': runs.FORMAT, 'hardware': timing.hardware(args.device),
           'device': torch.device(args.device).type,
           'versions': versions(bench), 'records': []}
    with tqdm(unit='record', leave=False) as progress:
        for case in benches:
            progress.set_description(case)
            for record in records_of(case, benches[case]):
                run['records'].append(record)
                if stored is None:
                    files.write_json(args.json, run)
                progress.update()
            if stored is not None:  # Only a whole case replaces a stored one.
                files.write_json(args.json, runs.merged(stored, run))
    return run


def publish(file: Path) -> None:
    if not file.exists():  # It may name ours.
        file = locate(file.parent, 'speed', file.name)
    run = runs.read(file)
    print(f'These results were stored in {file}, and were not run now.')
    tables = {name: table or 'This run did not measure it.'
              for name, table in report.tables(run).items()}
    results = outputs.DOCS.parent / 'benchmark' / 'speed' / 'results'
    if run.get('device', 'cpu') != 'cpu':
        outputs.show({f'GPU {name}': tables[name] for name in GPU_TABLES},
                     True, 'performance.md')
        files.write_text(results / 'speed_gpu_times.md', report.all_times(run))
        return
    outputs.show(tables, True, 'performance.md')
    files.write_text(results / 'speed_times.md', report.all_times(run))
    figures = outputs.DOCS / 'figures'
    report.plot(run['records'], figures / 'speed.png')
    report.plot_headline(run['records'], figures / 'headline.png')


def parse() -> argparse.Namespace:
    parser = cli.Parser(__doc__)
    parser.add_names('--case', CASES)
    parser.add_names('--graph', GRAPHS, 'all for "layer", and '
                     f"{', '.join(FEWER_GRAPHS)} for the cases after it")
    parser.add_argument('--width', nargs='+', type=number(int, 1),
                        help='for the case "layer" (default: '
                        f"{' '.join(map(str, WIDTHS))})")
    parser.add_argument('--threads', nargs='+', type=number(int, 1),
                        default=[2], help='on a CPU, "layer" runs with each, '
                        'and the other cases with the most (default: 2)')
    parser.add_argument('--dgl-python', type=cli.path, metavar='PROGRAM',
                        help='a Python that has DGL, whose GraphConv then '
                        'joins the case "layer" on a CPU')
    parser.add_device()
    parser.add_argument('--quick', action='store_true',
                        help='a short run: generated data, one width and no '
                        'compiler')
    parser.add_argument('--json', type=cli.output_file, metavar='FILE',
                        default='results/speed.json',
                        help='the plot goes beside it (default: %(default)s)')
    parser.add_argument('--merge', action='store_true',
                        help="keep the JSON file's other cases")
    parser.add_argument('--publish', type=cli.path, metavar='FILE',
                        help="measure nothing, and put an earlier run's JSON "
                        "file into the manual")
    parser.add_root()
    args = parser.parse_args()
    if torch.device(args.device).type != 'cpu':
        if args.dgl_python:
            parser.error('DGL is timed on a CPU only; drop --dgl-python')
        args.threads = [torch.get_num_threads()]
    return args


def main() -> None:
    args = parse()
    if args.publish:
        return publish(args.publish)

    plot = args.json.with_suffix('.png')
    cli.check_writable(plot.parent)
    warnings.filterwarnings('ignore', message='Sparse (CSR|invariant)')
    timing.settle_allocator()
    widths = args.width or ([64] if args.quick else WIDTHS)
    with dgl_process(args.dgl_python) as dgl:
        run = measure(args, Bench(args.root, args.device, args.quick, dgl=dgl,
                                  widths=widths, threads=args.threads))
    print(report.all_times(run))
    print("# Gains\n\nThe peer's time over ours. A pair is plain / fast.")
    outputs.show({name: table for name, table in report.tables(run).items()
                  if table and name != 'machine'}, False, 'performance.md')
    report.plot(run['records'], plot)


if __name__ == '__main__':
    cli.run(main)
