"""Tables and a plot of the records."""
from pathlib import Path

from common import plots
from common.store import Record
from common.tables import markdown

from .cases import WIDTH
from .contest import FLOOR, OURS


def tables(records: list[Record]) -> dict[str, str]:
    found = {f'layer {passes}': _layer_table(rows)
             for passes in ('both', 'inference')
             if (rows := [r for r in records if r.get('passes') == passes])}
    if rows := [r for r in records if 'peak_mb' in r['times'].get(OURS, ())
                and r.get('passes') == 'both']:
        found['memory'] = _memory_table(rows)
    if rows := [r for r in records if r['case'] == 'epoch']:
        found['epoch'] = _epoch_table(rows)
    if rows := [r for r in records if r['case'] == 'sparse_features']:
        found['sparse features'] = _sparse_features_table(rows)
    return {'ratios': _ratio_table(records), **found}


def _ms(record: Record, name: str) -> float:
    return record['times'][name]['ms']


def _peers(record: Record) -> list[str]:
    return [name for name in record['times'] if name not in (OURS, FLOOR)]


def _speedup(record: Record) -> float:
    return min(_ms(record, name)
               for name in _peers(record)) / _ms(record, OURS)


def _figure(value: float) -> str:
    return f'{value:.0f}' if value >= 100 else f'{value:.3g}'


def _timed(times: Record) -> str:
    spread = (times['q3_ms'] - times['q1_ms']) / times['ms']
    return f"{_figure(times['ms'])} ({spread:.0%})"


def _layer_table(records: list[Record]) -> str:
    names = [OURS, *_peers(records[0]), FLOOR]
    return markdown(
        ['Graph', 'Threads', 'Width', *names, 'Best peer / ours'],
        ([r['graph'], r['threads'], r['width'],
          *(_timed(r['times'][name]) for name in names), f'{_speedup(r):.1f}']
         for r in records))


def _memory_table(records: list[Record]) -> str:
    names = [OURS, *_peers(records[0])]
    return markdown(['Graph', 'Width', *names], ([
        r['graph'], r['width'], *(_figure(r['times'][name]['peak_mb'])
                                  for name in names)
    ] for r in records))


def _epoch_table(records: list[Record]) -> str:
    return markdown(
        ['Graph', "PyG's recipe", '`GCNConv`, sparse features', 'Type-1',
         'Type-3', 'Recipe / Type-1', 'Sparse `GCNConv` / Type-1',
         'Type-3 / Type-1'],
        ([r['graph'], *(_timed(r['times'][name]) for name in (
            'recipe', 'sparse GCNConv', OURS, 'type3')),
          *(f'{_ms(r, name) / _ms(r, OURS):.2f}' for name in (
              'recipe', 'sparse GCNConv', 'type3'))] for r in records))


def _sparse_features_table(records: list[Record]) -> str:
    plain, *others = records[0]['times']
    return markdown(
        ['Graph', plain, *others, *(f'Gain of {name}' for name in others)],
        ([r['graph'], *(_timed(r['times'][name]) for name in (plain, *others)),
          *(f'{_ms(r, plain) / _ms(r, name):.1f}' for name in others)]
         for r in records))


SPEEDUPS = {
    'tagconv': '`TAGConv` / `FullTaylorConv`, K = 3',
    'appnp': '`APPNP` / `TaylorProp`, K = 10',
    'new_graph': '`GCNConv` / ours, a new graph in each call',
    'mutag': '`GCNConv` / ours, a new graph in each call',
    'learned_weights': '`GCNConv` / ours, learnable edge weights',
}


def _ratios(record: Record) -> dict[str, str]:
    case, times = record['case'], record['times']
    if case in SPEEDUPS:
        return {SPEEDUPS[case]: f'{_speedup(record):.1f}'}
    if case == 'compiled':
        return {'ours compiled / ours eager': f'{_speedup(record):.2f}'}
    if case == 'first_step_memory':
        ratio = times['GCNConv']['peak_mb'] / times[OURS]['peak_mb']
        return {'`GCNConv` / ours, peak memory of the first step':
                f'{ratio:.1f}'}
    if case == 'growth':
        small, middle, large = (_ms(record, name) / edges
                                for name, edges in record['edges'].items())
        return {'time for each edge, this size / a tenth':
                f'{middle / small:.2f}',
                'time for each edge, ten times / this size':
                f'{large / middle:.2f}'}
    if (record.get('width'), record.get('passes')) != (WIDTH, 'both'):
        return {}
    ours, threads = _ms(record, OURS), f"threads: {record['threads']}"
    return {
        f'best peer / ours, {threads}': f'{_speedup(record):.1f}',
        f'default `GCNConv` / ours, {threads}':
        f"{_ms(record, 'GCNConv') / ours:.1f}",
        f'ours / floor, {threads}': f'{ours / _ms(record, FLOOR):.2f}',
    }


def _ratio_table(records: list[Record]) -> str:
    cells = {(label, record['graph']): ratio for record in records
             for label, ratio in _ratios(record).items()}
    labels, graphs = (list(dict.fromkeys(key[i] for key in cells))
                      for i in (0, 1))
    return markdown(['Ratio', *graphs],
                    ([label, *(cells.get((label, g), '') for g in graphs)]
                     for label in labels))


def plot(records: list[Record], file: Path) -> None:
    rows = [r for r in records if r.get('passes') == 'both']
    if not rows:
        return
    width = min((r['width'] for r in rows), key=lambda w: abs(w - WIDTH))
    counts = sorted({r['threads'] for r in rows})
    figure, panels = plots.panels(len(counts), width=5.2, sharey=True)
    for axes, count in zip(panels, counts, strict=True):
        shown = [r for r in rows
                 if (r['width'], r['threads']) == (width, count)]
        peers = _peers(shown[0])
        for i, name in enumerate(peers):
            axes.bar([g + (i + 0.5 - len(peers) / 2) * 0.2
                      for g in range(len(shown))],
                     [_ms(r, name) / _ms(r, OURS) for r in shown], 0.2,
                     label=name)
        axes.axhline(1, color='black', linewidth=1, label='TaylorConv')
        axes.set_xticks(range(len(shown)), [r['graph'] for r in shown])
        axes.set(yscale='log', title=f'Width {width}, threads: {count}')
        axes.yaxis.set_major_formatter('{x:g}')
    panels[0].set_ylabel("Time of both passes / TaylorConv's")
    panels[0].legend()
    plots.save(figure, file)
