"""A prepared graph, its cache, and the operators that multiply by it."""
