"""The parts of ``scale.py`` and ``sampling.py``."""
