"""The manual's tables of gains, the full tables of times, and a plot."""
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from common import plots
from common.store import Record
from common.tables import markdown

from .contest import CACHED, FAST, PLAIN

WAYS = (PLAIN, FAST)
PASSES = {'both': 'training', 'inference': 'inference'}
FORMATS = ('cached', 'CSR', 'CSR, int32', 'torch-sparse')
SPARSE = [f'{name}, sparse' for name in ('GCNConv', *FORMATS)]
PEERS = ('DGL', 'GCNConv', 'compiled', *FORMATS)
KEYS = ('graph', 'threads', 'width', 'filter', 'dtype')
LEGEND = ('Times are medians in ms, with the interquartile range over the '
          'median in brackets.\nA peer that was far behind the best had only '
          'one turn. Memory is in MB.')


class Row(NamedTuple):
    """Ours, with this suffix to its name, against the best of the peers."""
    case: str
    label: str
    peers: Sequence[str]
    suffix: str = ''
    unit: str = 'ms'


PROGRAMS = (
    Row('sparse_features', '`gcn.py`, an epoch', ['GCNConv']),
    Row('sparse_features', '`gcn.py` with `SparseFeatures`', ['GCNConv'],
        ', sparse'),
    Row('graph_classifier', 'graph classifier, a step', ['GCNConv']),
    Row('neighbor_loader', '`NeighborLoader` and trimming, an epoch', ['GCN']),
    Row('link_prediction', '`link_pred.py`, an epoch', ['GCNConv']),
    Row('link_prediction', '`link_pred.py` with `SparseFeatures`', ['GCNConv'],
        ', sparse'),
    Row('recommender', '`lightgcn.py`, a step', ['LightGCN']),
)
TUNED_PROGRAMS = (
    Row('sparse_features', '`gcn.py`', SPARSE, ', sparse'),
    Row('link_prediction', '`link_pred.py`', SPARSE, ', sparse'),
    Row('recommender', '`lightgcn.py`', FORMATS),
)
OTHERS = (
    Row('layer', 'the default `GCNConv`', ['GCNConv']),
    Row('new_graph', 'the same, a new graph in each call', ['GCNConv']),
    Row('learned_weights', 'the same, learnable edge weights', ['GCNConv']),
    Row('edge_route', 'the same, with a message hook', ['GCNConv']),
    Row('first_step_memory', "the same, in the first step's peak memory",
        ['GCNConv'], unit='peak_mb'),
    Row('tagconv', '`TAGConv`, K = 3', (*FORMATS, 'edge_index')),
    Row('appnp', '`APPNP`, K = 10', (*FORMATS, 'edge_index')),
    Row('compiled', 'our uncompiled layer, with `torch.compile`', [PLAIN],
        ', compiled'),
    Row('adj_t', 'our layer on an `edge_index`, with a CSR `adj_t`', [],
        ', CSR'),
)


def tables(run: Record) -> dict[str, str]:
    """The tables by their marks in the manual. Some may be empty."""
    records = run['records']
    cells = [r for r in records if r['case'] == 'layer']
    most = max((r['threads'] for r in cells), default=0)
    shown = [r for r in records
             if r['case'] != 'layer' or r['threads'] == most]
    return {
        'programs': _program_table(shown, PROGRAMS),
        'tuned programs': _program_table(shown, TUNED_PROGRAMS),
        'layer': _layer_summary(cells),
        **{name: _layer_table([r for r in shown if r.get('passes') == passes])
           for passes, name in PASSES.items()},
        'others': _other_table([r for r in shown if (
            r.get('width', 64), r.get('passes', 'both')) == (64, 'both')]),
        'filters': _filter_table([r for r in shown if r['case'] == 'filters']),
        'machine': _machines(run),
    }


def _best(record: Record, peers: Sequence[str],
          unit: str = 'ms') -> str | None:
    times = record['times']
    return min((name for name in peers if name in times), default=None,
               key=lambda name: times[name][unit])


def _gains(record: Record, peers: Sequence[str] = PEERS, suffix: str = '',
           unit: str = 'ms') -> dict[str, float]:
    """The best peer's figure over ours, for each way that was measured.

    With no peers, each way is compared with itself without the suffix.
    """
    times, best = record['times'], _best(record, peers, unit)
    return {way: times[best or way][unit] / times[way + suffix][unit]
            for way in WAYS if (best or not peers) and way + suffix in times}


def _figure(value: float) -> str:
    return f'{value:.0f}' if value >= 100 else f'{value:.3g}'


def _ratio(value: float) -> str:
    return f'{value:.{0 if value >= 20 else 1 if value >= 3 else 2}f}'


def _pair(gains: dict[str, float]) -> str:
    return ' / '.join(map(_ratio, gains.values()))


def _table(rows: Iterable[dict[str, object]]) -> str:
    """It has each column that some row has."""
    rows = list(rows)
    header = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
    return markdown(header, ([row.get(key, '') for key in header]
                             for row in rows)) if rows else ''


def _grouped(records: list[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups: dict[tuple, list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(map(record.get, keys)), []).append(record)
    return groups


def _program_table(records: list[Record], rows: Sequence[Row]) -> str:
    def lines() -> Iterator[dict[str, object]]:
        for row, record in itertools.product(rows, records):
            if record['case'] == row.case:
                peer = _best(record, row.peers)
                gains = _gains(record, row.peers, row.suffix)
                yield {'Program': row.label, 'Data': record['graph'],
                       'Peer': peer,
                       "Peer's ms": _figure(record['times'][peer]['ms']),
                       **{f'Gain, {way}': _ratio(gain)
                          for way, gain in gains.items()}}

    return _table(lines())


def _layer_summary(cells: list[Record]) -> str:
    def lines() -> Iterator[dict[str, object]]:
        for (count, passes), group in _grouped(cells, 'threads',
                                               'passes').items():
            best = [_best(r, PEERS) for r in group]
            for suffix, way in itertools.product((CACHED, ''), WAYS):
                if way + suffix not in group[0]['times']:
                    continue
                gains = [_gains(r, suffix=suffix)[way] for r in group]
                worst = group[gains.index(min(gains))]
                yield {'Step': PASSES[passes], 'Threads': count,
                       'Ours': way + suffix,
                       'Geometric mean': _ratio(geometric_mean(gains)),
                       'Worst': f"{_ratio(min(gains))} ({worst['graph']}, "
                                f"{worst['width']})",
                       'Best peer, in cells': ', '.join(
                           f'{name} {best.count(name)}' for name in PEERS
                           if name in best)}

    return _table(lines())


def _cell_gains(cell: Record) -> dict[str, float]:
    """The peers get a prepared graph, so ours is cached if that was timed."""
    return _gains(cell, suffix=CACHED) or _gains(cell)


def _layer_table(cells: list[Record]) -> str:
    return _table({'Graph': graph, **{
        f"Width {r['width']}": _pair(_cell_gains(r)) for r in group}}
                  for (graph, ), group in _grouped(cells, 'graph').items())


def _other_table(records: list[Record]) -> str:
    graphs = {r['graph'] for row, r in itertools.product(OTHERS, records)
              if r['case'] == row.case != 'layer'}
    records = [r for r in records if r['graph'] in graphs or not graphs]
    found = {row.label: {
        r['graph']: _pair(_gains(r, row.peers, row.suffix, row.unit))
        for r in records if r['case'] == row.case} for row in OTHERS}
    return _table({'Gain over': label, **cells}
                  for label, cells in found.items() if cells)


def _filter_table(records: list[Record]) -> str:
    def cell(times: Record) -> str:
        plain = times[PLAIN]['ms']
        if FAST not in times:
            return _figure(plain)
        return f"{_figure(plain)} ({_ratio(plain / times[FAST]['ms'])})"

    return _table({'Filter': f'`{name}`', 'Type': dtype,
                   **{r['graph']: cell(r['times']) for r in group}}
                  for (name, dtype), group in sorted(
                      _grouped(records, 'filter', 'dtype').items()))


def _machines(run: Record) -> str:
    """A merged record names its machine where that is not the run's."""
    cases: dict[str, list[str]] = {}
    for record in run['records']:
        origin = {**run, **record}
        versions = ', '.join(map(' '.join, origin['versions'].items()))
        cases.setdefault(f"{origin['hardware']}; {versions}",
                         []).append(record['case'])
    usual, *others = sorted(cases, key=lambda machine: -len(cases[machine]))
    return '\n\n'.join([f'{usual}.', *(
        f"`speed.py --case {' '.join(dict.fromkeys(cases[machine]))}` ran on "
        f"another: {machine}." for machine in others)])


def all_times(run: Record) -> str:
    """Every figure of every record, whatever its case."""
    def timed(times: Record) -> str:
        spread = (times['q3_ms'] - times['q1_ms']) / times['ms']
        return f"{_figure(times['ms'])} ({spread:.0%})"

    parts = ['# Times of `speed.py`', _machines(run), LEGEND]
    for (case, passes), group in _grouped(run['records'], 'case',
                                          'passes').items():
        title = f'{case}, {PASSES[passes]}' if passes else case
        for heading, unit, show in (
                (title, 'ms', timed), (f'{title}: peak memory', 'peak_mb',
                                       lambda t: _figure(t['peak_mb']))):
            rows = [{**{key: r[key] for key in KEYS if key in r}, **cells}
                    for r in group
                    if (cells := {name: show(t) for name, t in
                                  r['times'].items() if unit in t})]
            parts += [f'## {heading}', _table(rows)] if rows else []
    return '\n\n'.join(parts) + '\n'


def plot(records: list[Record], file: Path) -> None:
    cells = [r for r in records if r['case'] == 'layer']
    if not cells:
        return
    most = max(r['threads'] for r in cells)
    cells = [r for r in cells if (r['threads'], r['passes']) == (most, 'both')]
    ways, widths = _gains(cells[0]), sorted({r['width'] for r in cells})
    figure, panels = plots.panels(len(ways), width=4.6, sharey=True)
    for axes, way in zip(panels, ways, strict=True):
        for (graph, ), group in _grouped(cells, 'graph').items():
            axes.plot([r['width'] for r in group],
                      [_cell_gains(r)[way] for r in group], 'o-', label=graph)
        axes.axhline(1, color='black', linewidth=1)
        axes.set(xscale='log', xlabel='Width', title='Plain install'
                 if way == PLAIN else 'With the extra "fast"')
        axes.set_xticks(widths, map(str, widths))
        axes.minorticks_off()
    panels[0].set_ylim(0, 1.05 * panels[0].get_ylim()[1])
    panels[0].set_ylabel("Best peer's training step / ours")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False,
                  loc='outside right upper')
    plots.save(figure, file)


def plot_headline(records: list[Record], file: Path, width: int = 64) -> None:
    """The README's figure: training steps, against the default ``GCNConv``."""
    bars = {'GCNConv': ['GCNConv'],
            'GCNConv on a prepared matrix': FORMATS,
            "DGL's GraphConv": ['DGL'],
            'TaylorConv, cached=True': [PLAIN + CACHED],
            'the same, with the extra "fast"': [FAST + CACHED]}
    cells = {r['graph']: r['times'] for r in records if r['case'] == 'layer'
             and (r['width'], r['passes']) == (width, 'both')
             and 'GCNConv' in r['times']}
    figure, (axes, ) = plots.panels(1, width=9, height=3)
    colors = ('0.75', '0.5', 'tab:orange', 'tab:blue', 'navy')
    for i, (label, names) in enumerate(bars.items()):
        gains = [max((times['GCNConv']['ms'] / times[name]['ms']
                      for name in names if name in times), default=0)
                 for times in cells.values()]
        axes.bar([place + (i - 2) / 6 for place in range(len(cells))], gains,
                 1 / 6, label=label, color=colors[i])
    axes.set_xticks(range(len(cells)), list(cells))
    axes.set(ylabel='Times as fast as GCNConv',
             title=f'Training one layer of width {width} on a CPU')
    axes.spines[['top', 'right']].set_visible(False)
    figure.legend(frameon=False, loc='outside right center')
    plots.save(figure, file)
