"""The parts of ``citation.py``, ``tune.py`` and ``accuracy.py``."""
