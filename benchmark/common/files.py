"""Writes result files."""
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import torch_geometric_tgcn
from torch_geometric_tgcn.files import replacing


def write_text(file: Path, text: str) -> None:
    """Leaves either the old file or the whole new one."""
    if file.exists() and not file.is_file():  # Such as /dev/stdout.
        file.write_text(text, encoding='utf-8')
        return
    with replacing(file) as partial:
        partial.write_text(text, encoding='utf-8')


def write_json(file: Path, content: Any) -> None:
    write_text(file, json.dumps(content, indent=1) + '\n')


def versions() -> dict[str, str]:
    return {
        'python': platform.python_version(),
        'torch': str(torch.__version__),
        'torch_geometric': version('torch_geometric'),
        'torch_geometric_tgcn': torch_geometric_tgcn.__version__,
    }
