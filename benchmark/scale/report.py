"""The tables of ``scale.py``. A column holds one graph's results by case."""
from common.store import Record
from common.tables import markdown

Column = dict[str, Record]

ROWS = [
    ('graph', 'nodes', 'Nodes'),
    ('graph', 'edges', 'Edges, both directions'),
    ('graph', 'largest_degree', 'Largest degree'),
    ('full_graph', 'first_seconds', '`TaylorConv`: first step (s)'),
    ('full_graph', 'seconds', '`TaylorConv`: later step (s)'),
    ('full_graph', 'peak_gb', '`TaylorConv`: peak (GB)'),
    ('gcnconv', 'seconds', '`GCNConv`: later step (s)'),
    ('gcnconv', 'peak_gb', '`GCNConv`: peak (GB)'),
    ('precompute', 'seconds', 'Precompute and save (s)'),
    ('precompute', 'peak_gb', 'Precompute: peak (GB)'),
    ('precompute', 'file_gb', 'Precompute: file (GB)'),
    ('from_powers', 'seconds', 'Mapped powers: epoch (s)'),
    ('from_powers', 'private_gb', 'Mapped powers: peak beside the cache (GB)'),
    ('from_powers', 'val', 'Mapped powers: validation accuracy (%)'),
    ('sampling', 'first_seconds', 'Sampling: set-up (s)'),
    ('sampling', 'seconds', 'Sampling: batch (s)'),
    ('sampling', 'batches', 'Sampling: batches in an epoch'),
    ('sampling', 'peak_gb', 'Sampling: peak (GB)'),
]
SUMMARY = [
    ('gcnconv', 'peak_gb', 'a step on the whole graph, with `GCNConv`'),
    ('full_graph', 'peak_gb', 'the same with `TaylorConv`'),
    ('sampling', 'peak_gb', 'a sampled batch of 1,024 seeds'),
    ('precompute', 'peak_gb', 'precomputing three powers, once'),
    ('from_powers', 'private_gb', 'an epoch from their cached file'),
]


def table(columns: dict[str, Column]) -> str:
    """With several graphs, the last column compares the last two."""
    last_two = list(columns.values())[-2:]
    has_growth = len(last_two) == 2
    return markdown(
        ['', *columns, *['Growth for each edge'] * has_growth],
        ([label, *(_cell(column.get(case), key)
                   for column in columns.values()),
          *([_growth(last_two, case, key)] if has_growth else [])]
         for case, key, label in ROWS
         if any(case in column for column in columns.values())))


def summary(columns: dict[str, Column]) -> str:
    """A time and the peak memory of each way to train."""
    def cell(result: Record | None, memory: str) -> str:
        if result is None or 'stopped' in result:
            return _cell(result, memory)
        seconds, gb = (float(f'{result[key]:.2g}')
                       for key in ('seconds', memory))
        return f'{seconds:g} s, {gb:g} GB'

    return markdown(['Time and peak memory', *columns], (
        [label, *(cell(column.get(case), memory)
                  for column in columns.values())]
        for case, memory, label in SUMMARY
        if any(case in column for column in columns.values())))


def _cell(result: Record | None, key: str) -> str:
    if result is None or 'stopped' in result:
        return result['stopped'] if result else ''
    value = result[key]
    if isinstance(value, int) or value >= 100:
        return f'{value:,.0f}'
    return f'{value:.3g}'


def _growth(columns: list[Column], case: str, key: str) -> str:
    is_cost = key.endswith(('seconds', '_gb')) and key != 'file_gb'
    have_ended = all(case in column and 'stopped' not in column[case]
                     for column in columns)
    if not (is_cost and have_ended) or (case, key) == ('sampling', 'seconds'):
        return ''
    smaller, larger = (column[case][key] / column['graph']['edges']
                       for column in columns)
    return f'{larger / smaller:.2f}×'
