"""Whole models, and their inference."""
from .taylor_gcn import TaylorGCN
from .taylor_net import TaylorNet

__all__ = ['TaylorGCN', 'TaylorNet']
