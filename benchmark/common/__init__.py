"""What the benchmark scripts share. It uses the package's public names only.
"""
