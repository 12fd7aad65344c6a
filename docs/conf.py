import torch_geometric_tgcn

project = 'torch_geometric_tgcn'
author = 'The torch_geometric_tgcn developers'
copyright = f'2026, {author}'
release = torch_geometric_tgcn.__version__

extensions = [
    'myst_parser',
    'sphinx.ext.autodoc',
    'sphinx.ext.mathjax',
    'sphinx.ext.napoleon',
]
myst_enable_extensions = ['dollarmath']
myst_heading_anchors = 3
autodoc_member_order = 'bysource'
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
exclude_patterns = ['_build']
html_title = f'Taylor convolutions {release}'
html_theme = 'furo'
