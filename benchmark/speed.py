"""Times the layers against PyG's, in turns, after checking that they agree.

Keep the machine idle meanwhile. Install torch-sparse to include it as a peer.
"""
import argparse
import json
import warnings
from pathlib import Path

import torch
from tqdm import tqdm

from common import cli, files, outputs, timing
from common.cli import UsageError, number
from common.store import locate
from speed import cases, report
from speed.contest import GRAPHS, Bench

CASES = ('layer', *cases.CASES)
NEED_NO_DATA = ('layer', 'tagconv', 'appnp', 'new_graph', 'learned_weights',
                'first_step_memory', 'growth')


def read(file: Path) -> dict:
    try:
        stored = json.loads(file.read_bytes())
        return {**stored, 'records': list(stored['records'])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f'cannot read {file}: {error}') from error


def merged(stored: dict, run: dict) -> dict:
    """The run's cases replace the stored ones, and say where they ran."""
    origin = {key: run[key] for key in ('hardware', 'versions')
              if run[key] != stored.get(key)}
    names = {record['case'] for record in run['records']}
    return {**stored, 'records': [
        *(r for r in stored['records'] if r['case'] not in names),
        *({**r, **origin} for r in run['records'])]}


def measure(args: argparse.Namespace) -> list[report.Record]:
    bench = Bench(args.root, args.device, args.quick)
    graphs = args.graph or (['generated'] if args.quick else GRAPHS)
    widths = args.width or ([64] if args.quick else [16, 64, 256])
    for name in graphs:  # Missing data shows before anything is timed.
        bench.graph(name)

    stored = read(args.json) if args.merge else None
    records = []
    run = {'format': 1, 'hardware': timing.hardware(args.device),
           'versions': files.versions(), 'records': records}
    with tqdm(unit='case', leave=False) as progress:
        for case in args.case or (NEED_NO_DATA if args.quick else CASES):
            progress.set_description(case)
            torch.manual_seed(0)
            torch.set_num_threads(max(args.threads))
            torch.compiler.reset()
            for record in (cases.layer(bench, graphs, widths, args.threads)
                           if case == 'layer' else
                           cases.CASES[case](bench, graphs)):
                records.append({'case': case,
                                'threads': torch.get_num_threads(), **record})
                if stored is None:
                    files.write_json(args.json, run)
                progress.update()
            if stored is not None:  # Only a whole case replaces a stored one.
                files.write_json(args.json, merged(stored, run))
    return records


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_names('--case', CASES)
    parser.add_names('--graph', GRAPHS)
    parser.add_argument('--width', nargs='+', type=number(int, 1),
                        help='for the case "layer" (default: 16 64 256)')
    parser.add_argument('--threads', nargs='+', type=number(int, 1),
                        default=[2, 1], help='"layer" runs with each, and the '
                        'other cases with the most (default: 2 1)')
    parser.add_device()
    parser.add_argument('--quick', action='store_true',
                        help='seconds: a small generated graph, no compiler')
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

    if file := args.publish:
        if not file.exists():  # It may name ours.
            file = locate(file.parent, 'speed', file.name)
        records = read(file)['records']
        print(f'These results were stored in {file}, and were not run now.')
        plot = outputs.DOCS / 'figures' / 'speed.png'
    else:
        plot = args.json.with_suffix('.png')
        cli.check_writable(plot.parent)
        warnings.filterwarnings('ignore', message='Sparse (CSR|invariant)')
        records = measure(args)
    print('Times are medians in ms, with the interquartile range in brackets.'
          ' Memory is in MB.')
    outputs.show(report.tables(records), bool(file), 'performance.md')
    report.plot(records, plot)


if __name__ == '__main__':
    cli.run(main)
