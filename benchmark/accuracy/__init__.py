"""The parts of ``accuracy.py`` and ``tune.py``."""
