"""Measures time and memory on large graphs, for each way to train.

It needs Linux. Keep the machine idle meanwhile. Each result is stored as it
comes, so a stopped command resumes.
"""
import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from tqdm import tqdm

from common import cli, outputs, pages
from common.cli import UsageError, number, one_of
from common.store import Record, open_store
from scale import cases, graphs, process, report

MILLIONS = (1.2, 12, 120)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        '--millions', nargs='+', type=number(float, 0.1, 10_000),
        help="the generated graphs' edge columns, in millions (default: "
        f"{' '.join(map(str, MILLIONS))})")
    source.add_argument(
        '--dataset', type=one_of(graphs.OGB_NAMES),
        help=f"one of {', '.join(graphs.OGB_NAMES)}, in ROOT/OGB")
    parser.add_argument(
        '--case', nargs='+', type=one_of(cases.CASES),
        help=f"any of {', '.join(cases.CASES)} (default: all; sampling where "
        f"pyg-lib or torch-sparse is installed)")
    parser.add_argument('--cap', type=number(float, 1), default=16.0,
                        help='GB that a case may allocate (default: 16)')
    parser.add_argument(
        '--scratch', type=cli.path, metavar='FOLDER',
        help='holds 7 GB while the largest graph runs (default: the folder '
        'of temporary files)')
    cli.add_root(parser)
    return outputs.parse(parser)


def measure(source: int | str, args: argparse.Namespace,
            folder: Path) -> report.Column:
    store = open_store(args.out, 'scale', 'scale.jsonl')

    @cache
    def graph() -> Record:
        if args.dataset:
            graphs.download_ogb(args.dataset, args.root)
        result = process.measure(cases.write_graph, source, args.root, folder)
        if 'stopped' in result:
            raise UsageError(f'the graph {source} does not fit in memory')
        return result

    @cache
    def run(case: str) -> Record:
        graph()
        if case == 'from_powers' and 'stopped' in run('precompute'):
            return {'stopped': 'no powers'}
        return process.measure(cases.CASES[case], folder, cap_gb=args.cap)

    column = {'graph': store.get({'graph': source}, graph)}
    for case in tqdm(args.case or cases.CASES, str(source), leave=False):
        key = {'graph': source, 'case': case, 'cap': args.cap,
               'threads': torch.get_num_threads()}
        if (case == 'sampling' and key not in store
                and not (WITH_PYG_LIB or WITH_TORCH_SPARSE)):
            if args.case:
                raise UsageError('sampling needs pyg-lib or torch-sparse')
            continue
        column[case] = store.get(key, lambda case=case: run(case))
    return column


def main() -> None:
    args = parse_arguments()
    if sys.platform != 'linux':
        raise UsageError("this script reads Linux's figures of memory")
    if args.scratch:
        if not args.scratch.is_dir():
            raise UsageError(f'{args.scratch} is not a folder')
        cli.check_writable(args.scratch)
    sources = {args.dataset: args.dataset} if args.dataset else {
        f'{millions:g}M edges': round(millions * 1e6) for millions in sorted(
            args.millions or ([0.1] if args.quick else MILLIONS))}

    columns = {}
    for name, source in sources.items():
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            columns[name] = measure(source, args, Path(folder))
    outputs.show({'scale': report.table(columns)}, args.publish,
                 pages.DOCS / 'scaling.md')


if __name__ == '__main__':
    cli.run(main)
