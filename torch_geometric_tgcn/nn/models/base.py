"""What the models share."""
from typing import Any

import torch
from torch import Tensor

from .feature_scale import State

LAYER_OPTIONS = {'matrix', 'normalize', 'cached', 'flow'}
SIZES = ('in_channels', 'hidden_channels', 'out_channels', 'num_layers', 'K')


class TaylorModel:
    """Refuses the assignment of a matrix, which only its layers read."""
    def __setattr__(self, name: str, value: Any) -> None:
        if name == 'matrix':
            raise AttributeError(
                "'matrix' is an option of the model's layers. Pass it to the "
                "constructor, or set it on each layer")
        super().__setattr__(name, value)


class ScaledModel(TaylorModel, torch.nn.Module):
    """A model of fixed sizes that measures its features before ``lin1``."""
    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(ScaledModel._drop_measures)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SIZES and self.__dict__.get(name, value) != value:
            raise AttributeError(f"'{name}' is fixed once the model is built."
                                 f" Build a new model with it")
        super().__setattr__(name, value)

    def _drop_measures(self, saved: dict[str, Tensor], prefix: str,
                       *_: Any) -> None:
        """Ignores the measures of other features, if ``lin1`` is left out."""
        if any(key.startswith(f'{prefix}lin1.') for key in saved):
            return
        centre = saved.get(f'{prefix}feature_scale.centre')
        if (centre is None or centre.shape
                != self.get_buffer('feature_scale.centre').shape):
            for name in State._fields:
                saved.pop(f'{prefix}feature_scale.{name}', None)
