"""Searches for each model's settings with Optuna, on validation nodes only.

Each trial is stored as it ends, so a stopped command resumes. Run the best
settings with ``citation.py --tuned``.
"""
import argparse

from accuracy import spaces, tuned
from accuracy.search import Search
from common import cli, datasets, outputs, pages, workers
from common.cli import number, one_of

TRIALS = 30
# A trial on these takes several times as long as one on Cora.
FEWER_TRIALS = dict.fromkeys(['PubMed', 'Computers', 'Tolokers'], 10)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--dataset', nargs='+', action='extend',
        type=one_of(datasets.DATASETS),
        help=f"any of {', '.join(datasets.DATASETS)} (default: those of the "
        f"manual's tuned table)")
    parser.add_argument(
        '--split', type=one_of(datasets.SPLITS),
        help="default: those of the manual's tuned table, or else random")
    parser.add_argument(
        '--model', nargs='+', action='extend', type=one_of(spaces.OWN),
        help=f"any of {', '.join(spaces.OWN)} (default: all)")
    parser.add_argument(
        '--trials', type=number(int, 1),
        help=f"for each model, stored ones included (default: {TRIALS}, and "
        f"fewer on {', '.join(FEWER_TRIALS)})")
    parser.add_argument('--device', type=cli.device, default='cpu',
                        help='a torch device (default: cpu)')
    workers.add_jobs(parser)
    cli.add_root(parser)
    return outputs.parse(parser, publishes=False)


def tasks(args: argparse.Namespace) -> list[tuple[str, str]]:
    names = args.dataset or (['Digits'] if args.quick else [])
    if not names and args.split != 'random':
        return [task for task in tuned.TASKS if args.split in (None, task[1])]
    found = []
    for name in dict.fromkeys(names or dict(tuned.TASKS)):
        usual = [split for other, split in tuned.TASKS if other == name]
        splits = [args.split] if args.split else usual or ['random']
        found += [(name, split) for split in splits]
    return found


def main() -> None:
    args = parse_arguments()
    searches = []
    for name, split in tasks(args):
        datasets.load(name, args.root, split)  # Fails before any trial.
        trials = args.trials or (2 if args.quick else FEWER_TRIALS.get(
            name, TRIALS))
        searches += [Search(name, split, model, trials, args.root, args.out,
                            args.device, 3 if args.quick else None)
                     for model in dict.fromkeys(args.model or spaces.OWN)]
    workers.run_all(Search.run, searches, args.jobs, 'search')

    rows = []
    for search in searches:
        names = (search.dataset, search.split, search.model)
        best = tuned.best_trial(args.out, *names)
        values = ', '.join(f'{name}={value:.3g}' if isinstance(value, float)
                           else f'{name}={value}'
                           for name, value in best['values'].items())
        rows.append([*names, len(tuned.trials(args.out, *names)),
                     f"{best['val']:.1f}", values])
    print(pages.markdown(['dataset', 'split', 'model', 'trials',
                          'validation (%)', 'best settings'], rows))


if __name__ == '__main__':
    cli.run(main)
