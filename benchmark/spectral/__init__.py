"""The studies of the spectral toolbox."""
