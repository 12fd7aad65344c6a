"""Precomputed powers P^k X, in memory and on disk."""
from .container import Powers, Rows

__all__ = ['Powers', 'Rows']
