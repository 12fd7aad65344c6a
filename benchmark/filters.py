"""Compares the Taylor and Chebyshev filters in error, and with PyGSP in time.

Keep the machine idle meanwhile.
"""
import numpy as np
import pygsp
import torch

from common import cli, files, outputs, plots, timing
from common.store import locate
from spectral.filters import error_figure, race, table


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_count('--nodes', 'nodes of the timed graph', 150_000, low=100)
    args = outputs.parse(parser, resumes=False)
    torch.manual_seed(0)
    np.seterr(all='ignore')  # PyGSP divides by the degrees of lone nodes.

    graph = pygsp.graphs.Ring(50) if args.quick else pygsp.graphs.Minnesota()
    plots.save(error_figure(graph, range(0, 41, 20 if args.quick else 2)),
               args.figures / 'filters.png')
    nodes = 500 if args.quick else args.nodes
    rows = race(nodes, turns=1 if args.quick else 5)
    files.write_json(locate(args.out, 'spectral', 'filters.json'), {
        'format': 1, 'nodes': nodes, 'threads': torch.get_num_threads(),
        'hardware': timing.hardware(), 'rows': rows,
        'versions': {**files.versions(), 'pygsp': pygsp.__version__}})
    outputs.show({'filters': table(rows)}, args.publish, 'spectral.md')
    print(f"\nWrote {args.figures / 'filters.png'}")


if __name__ == '__main__':
    cli.run(main)
