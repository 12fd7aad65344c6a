"""The parts of ``tune.py``."""
