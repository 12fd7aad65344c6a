"""Arithmetic on plain tensors, with no module, graph format or gradient."""
