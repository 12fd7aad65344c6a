"""Turns the options of ``citation.py`` into each model's settings."""
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace

from common import datasets, models
from common.cli import UsageError
from common.runner import Runner
from common.settings import Settings

from . import tuned

FIELDS = [field.name for field in fields(Settings)
          if field.name not in ('dataset', 'model', 'split', 'options')]
OPTIONS = ('metric', 'prepare_features', 'budget')


def plan(names: Sequence[str], chosen: Sequence[str],
         args: Namespace) -> list[Settings]:
    """Each model gets the options that it uses, and each must have a user."""
    given = {name: value for name in (*FIELDS, *OPTIONS)
             if (value := getattr(args, name)) is not None}
    if args.tuned and (clash := given.keys() & {'directed',
                                                'prepare_features'}):
        raise UsageError(f'there are no tuned settings for --{min(clash)}; '
                         f'drop it or --tuned')
    chosen = list(dict.fromkeys(chosen))
    searches = Runner('accuracy', args.tuned)
    jobs, unused = [], list(given)
    if args.tuned and not set(chosen) & set(models.MODELS):
        unused.append('tuned')
    for name in dict.fromkeys(names):
        split = args.split or datasets.default_split(name, args.root)
        datasets.check_split(name, split)
        for model in chosen:
            start = (tuned.best_settings(searches, name, split, model)
                     if args.tuned and model in models.MODELS else
                     models.settings_for(name, model, split))
            used = models.settings_used(model,
                                        given.get('layers', start.layers))
            own = {key: value for key, value in given.items() if key in used}
            unused = [key for key in unused if key not in used]
            # The predictor takes each of its settings as an option.
            options = {key: own.pop(key) for key in list(own)
                       if key in OPTIONS or model == 'auto'}
            jobs.append(replace(start, **own,
                                options={**start.options, **options}))
    if unused:
        raise UsageError(_refusal(unused[0], chosen))
    return jobs


def _refusal(option: str, chosen: Sequence[str]) -> str:
    users = [model for model in (*models.MODELS, 'auto')
             if option in models.settings_used(model, layers=2)]
    if set(users) & set(chosen):
        advice = 'one layer has no hidden units, so add --layers 2'
    else:
        advice = f"it is for {', '.join(users or tuned.MODELS)}"
    return f"--{option} would be ignored by {', '.join(chosen)}; {advice}"
