"""Everything that decides the outcome of a training run."""
from dataclasses import dataclass, field
from typing import Any

RUN_OPTIONS = ('rescale', 'prepare_features', 'metric', 'eval_every')


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's, but for ``shift_scale``.

    A stored result is found by all fields, so none can be added. ``options``
    holds further arguments of the model, and these of the run:

    - ``rescale``: features in the units that ``TaylorNet`` gives itself
    - ``prepare_features``: the features of the one-call predictor
    - ``metric``, ``eval_every``: as in ``train.fit``, the former by its name
    """
    dataset: str
    model: str
    split: str = 'random'
    directed: bool = False
    matrix: str = 'gcn'
    layers: int | None = None
    K: int = 2
    shift_scale: float = 0.1
    hidden: int = 40
    dropout: float = 0.5
    lr: float = 0.01
    weight_decay: float = 5e-4
    epochs: int = 200
    patience: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.layers is None:  # Eq. 36 for the higher orders, else Eq. 35.
            layers = 1 if self.model in ('type3', 'type4') else 2
            object.__setattr__(self, 'layers', layers)

    @property
    def model_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items()
                if name not in RUN_OPTIONS}
