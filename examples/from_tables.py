"""Predicts one column of a table of nodes, given a table of edges.

    python examples/from_tables.py nodes.csv edges.csv plan --text region

Both are CSV files with a header, and need pandas. The nodes' other columns
are the features. A blank cell is a missing value, or a label to predict.
"""
import argparse
import csv
from pathlib import Path

import numpy as np
import pandas as pd

from torch_geometric_tgcn import NodeClassifier, NodeRegressor

MAY_MEAN_MISSING = ['na', 'n/a', '#n/a', 'nan', 'null', 'none', '-', '?']


def refuse(cells: pd.Series, is_bad: pd.Series, fault: str) -> None:
    if is_bad.any():
        file, row = cells.index[is_bad][0]
        raise SystemExit(f'{file}, row {row}, column {cells.name!r}: '
                         f'{cells[file, row]!r} {fault}')


def read_table(file: Path, names: list[str],
               args: argparse.Namespace) -> pd.DataFrame:
    """Every cell is text, so that the id 007 does not become 7. The separator
    is the one with which the header has these columns."""
    def read(sep: str) -> pd.DataFrame:
        table = pd.read_csv(file, sep=sep, encoding=args.encoding,
                            engine='python', header=None, dtype=str,
                            na_filter=False, skip_blank_lines=False)
        return table.fillna('').apply(lambda cells: cells.str.strip())

    try:
        with file.open(encoding=args.encoding) as opened:
            header = opened.readline().strip('\ufeff\n')
        table = next((
            read(sep) for sep in ([args.sep] if args.sep else ',;\t|')
            if {*names} <= {name.strip(' "') for name in header.split(
                sep.replace(r'\t', '\t'))}), None)
    except UnicodeError as error:
        raise SystemExit(f'{file} is not in {args.encoding}. Set --encoding, '
                         f'as to cp1252 or utf-16') from error
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f'Cannot read {file}: {error}') from error
    if table is None:
        raise SystemExit(f'{file} needs the columns {names}, and row 1 is '
                         f'{header!r}. See --id, --ends, --sep or --encoding')
    table.index = pd.MultiIndex.from_product([[str(file)], table.index + 1])
    table.columns = table.iloc[0].tolist()
    # Spreadsheets add empty rows and columns, and pandas an unnamed index.
    table = table.iloc[1:].drop(columns='', errors='ignore')
    if not table.columns.is_unique:
        raise SystemExit(f'{file} names a column twice in {header!r}')
    return table[(table != '').any(axis=1)]


def typed(cells: pd.Series, args: argparse.Namespace) -> pd.Series:
    """The predictor goes by the dtype."""
    text = cells.mask(cells.isin(['', *(args.missing or [])]))
    if cells.name in args.words:
        return text
    if cells.name in args.dates:
        dates = pd.to_datetime(text, errors='coerce', format='ISO8601')
        refuse(cells, text.notna() & dates.isna(), 'is no date as 2024-12-31')
        return dates
    if cells.name in args.text or (cells.name == args.column
                                   and not args.regression):
        refuse(cells, cells.str.lower().isin(MAY_MEAN_MISSING) & (
            args.missing is None), 'may be a missing value. If so, list it '
            'after --missing; if not, pass --missing alone')
        plain = cells.str.normalize('NFKC').str.casefold().str.rstrip('.')
        refuse(cells, plain.duplicated() & ~cells.duplicated(),
               'is spelled otherwise in an earlier row. Choose one spelling')
        return text.astype('category')
    if args.decimal == ',':  # A point then fails, as it may mark thousands.
        text = text.str.translate(str.maketrans(',.', '.,'))
    values = pd.to_numeric(text, errors='coerce').astype(float)
    refuse(cells, text.notna() & ~np.isfinite(values),
           'is not a plain number. See --decimal, --missing, --text or --drop')
    return values


def read_graph(args: argparse.Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    named = [*args.text, *args.words, *args.dates, *args.drop]
    nodes = read_table(args.nodes, [args.id, args.column, *named], args)
    table = read_table(args.edges, [*args.ends, *filter(None, [args.weight])],
                       args)
    ids = nodes.pop(args.id)
    refuse(ids, ids == '', 'is no id')
    edges = table[args.ends].set_axis(['source', 'target'], axis=1)
    if args.weight:
        edges['weight'] = typed(table[args.weight], args)
    nodes = pd.DataFrame({name: typed(cells, args) for name, cells
                          in nodes.drop(columns=args.drop).items()})
    return nodes.set_index(pd.Index(ids, name='id')), edges


def predict(args: argparse.Namespace) -> pd.DataFrame:
    nodes, edges = read_graph(args)
    print(f'{len(nodes)} nodes and {len(edges)} edges')
    kind = NodeRegressor if args.regression else NodeClassifier
    if args.load:
        model = kind.load(args.load)
    else:
        model = kind(budget=args.budget, directed=args.directed)
        if args.regression:
            model.set_params(keep_outliers=args.keep_outliers)
        model.fit(nodes, label=args.column, edges=edges)
    if args.save:
        model.save(args.save)
    print(model.summary())
    result = pd.DataFrame({'known': nodes[args.column],
                           'prediction': model.predict(nodes, edges=edges)})
    if not args.regression:
        shares = model.predict_proba(nodes, edges=edges)
        result = result.assign(probability=shares.max(axis=1)).join(
            shares.add_prefix('probability of '))
    return result.reset_index()


def as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    return cells.astype('string').str.replace(r'^([=+@]|-.*[^\d.])', r"'\1",
                                              regex=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add('nodes', type=Path)
    add('edges', type=Path)
    add('column', help="the nodes' column to predict")
    add('--regression', action='store_true', help='it has numbers, no classes')
    add('--keep_outliers', action='store_true',
        help='numbers far beyond all others are real, and no placeholders')
    add('--id', default='id', help="the nodes' column of ids (default: id)")
    add('--ends', nargs=2, default=['source', 'target'], metavar='COLUMN',
        help="the edges' columns of ids (default: source target)")
    add('--weight', metavar='COLUMN', help="the edges' column of weights")
    add('--undirected', dest='directed', action='store_false', default=None,
        help="an edge's direction means nothing (default: validation decides)")
    for option, meaning in (('--text', 'hold categories, not numbers'),
                            ('--words', 'hold free text'),
                            ('--dates', 'hold dates, as 2024-12-31'),
                            ('--drop', 'are to be left out')):
        add(option, nargs='+', default=[], metavar='COLUMN',
            help=f"the nodes' columns that {meaning}")
    add('--missing', nargs='*', metavar='CELL',
        help='what else marks a missing value in every column, such as NA')
    add('--decimal', choices=['.', ','], default='.', metavar='MARK',
        help='a point (the default) or a comma')
    add('--sep', help='the separator, if it is none of , ; | and a tab')
    add('--encoding', default='utf-8-sig', help='default: UTF-8')
    add('--budget', type=float, default=1.0, help='scales the training time')
    add('--save', type=Path, metavar='FILE', help='where to keep the model')
    add('--load', type=Path, metavar='FILE', help='a kept model, for no fit')
    add('--out', type=Path, default='predictions.csv',
        help='default: predictions.csv')
    args = parser.parse_args()
    written = list(filter(None, [args.out, args.save]))
    files = [file.resolve() for file in (args.nodes, args.edges, args.load,
                                         *written) if file]
    for file in written:
        if files.count(file.resolve()) > 1:
            parser.error(f'{file} would replace another file of this command')
        if file.is_dir() or not file.parent.is_dir():
            parser.error(f'{file} must be a file in a folder that exists')
    return args


if __name__ == '__main__':
    args = parse()
    try:
        result = predict(args)
    except (ValueError, TypeError, OSError) as error:  # Each names its cause.
        raise SystemExit(str(error).replace("'NodeRegressor'",
                                            '--regression')) from error
    result.apply(as_text).to_csv(
        args.out, index=False, encoding='utf-8-sig', decimal=args.decimal,
        sep=';' if args.decimal == ',' else ',')
    print(f'Wrote {args.out}')
