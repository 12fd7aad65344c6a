"""Searches for each model's settings with Optuna, on validation nodes only.

Each trial is stored as it ends, so a stopped command resumes. Run the best
settings with ``citation.py --tuned``.
"""
import argparse

from accuracy import search, tuned
from common import cli, datasets, outputs
from common.runner import Runner
from common.tables import markdown

TRIALS = 30
# A trial on these takes several times as long as one on Cora.
FEWER_TRIALS = dict.fromkeys(['PubMed', 'Computers', 'Tolokers'], 10)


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
    parser = cli.Parser(__doc__)
    usual = "those of the manual's tuned table"
    parser.add_names('--dataset', datasets.DATASETS, usual)
    parser.add_argument('--split', type=cli.one_of(datasets.SPLITS),
                        help=f'default: {usual}, or else random')
    parser.add_names('--model', tuned.MODELS)
    parser.add_count('--trials', 'for each model, stored ones included '
                     f"(default: {TRIALS}; less on {', '.join(FEWER_TRIALS)})")
    parser.add_device()
    parser.add_jobs()
    parser.add_root()
    args = outputs.parse(parser, publishes=False)

    runner = Runner.of('accuracy', args, epochs=3 if args.quick else None)
    searches = [search.Search(name, split, model, args.trials or (
        2 if args.quick else FEWER_TRIALS.get(name, TRIALS)))
        for name, split in tasks(args)
        for model in dict.fromkeys(args.model or tuned.MODELS)]
    unfinished = [each for each in searches if not each.is_finished(runner)]
    # A bad folder fails before any download, and bad data before any trial.
    for each in unfinished:
        tuned.trial_store(runner, each.dataset).check_writable()
    for each in unfinished:
        datasets.load(each.dataset, args.root, each.split)
    runner.share(search.complete, unfinished, 'searches')

    rows = []
    for each in searches:
        search.complete(runner, each)  # Reads what is stored.
        names = (each.dataset, each.split, each.model)
        best = tuned.best_trial(runner, *names)
        values = ', '.join(f'{name}={value:.3g}' if isinstance(value, float)
                           else f'{name}={value}'
                           for name, value in best['values'].items())
        rows.append([*names, len(tuned.trials(runner, *names)),
                     f"{best['val']:.1f}", values])
    print(markdown(['dataset', 'split', 'model', 'trials', 'validation (%)',
                    'best settings'], rows))
    runner.report()


if __name__ == '__main__':
    cli.run(main)
