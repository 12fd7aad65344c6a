"""Versioned safetensors files, written whole or not at all."""
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Gives a temporary file, which then takes the place of ``file``.

    An old file passes on its permissions, and a failure leaves it as it was.
    """
    _refuse_folder(file)
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    # On Windows, a file would keep the permissions of a temporary folder.
    partial = file.with_name(f'.partial-{uuid.uuid4().hex}')
    try:
        is_new = not file.exists()
        partial.touch(0o666 if is_new else 0o600)
        wanted = (partial if is_new else file).stat()
        yield partial
        with partial.open('rb+') as written:
            os.fsync(written.fileno())
        _set_permissions(partial, wanted)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _set_permissions(file: Path, wanted: os.stat_result) -> None:
    found, mode = file.stat(), wanted.st_mode
    if (found.st_uid, found.st_gid) != (wanted.st_uid, wanted.st_gid):
        with suppress(OSError):  # Only root may change the owner.
            os.chown(file, -1, wanted.st_gid)
            os.chown(file, wanted.st_uid, -1)
    if file.stat().st_gid != wanted.st_gid:
        # This other group gets no more than everyone had.
        mode = mode & ~0o070 | (mode & 0o007) << 3
    with suppress(OSError):  # Some network shares set the mode themselves.
        file.chmod(mode)


def write_tensors(file: Path, tensors: dict[str, Tensor],
                  metadata: dict[str, str]) -> None:
    with replacing(file) as partial:
        save_file(tensors, partial, metadata)


def read_metadata(file: Path, format: str, versions: Sequence[str],
                  content: str, writer: str) -> dict[str, str]:
    """Checks that the file has this format, which ``writer`` writes."""
    _refuse_folder(file)
    try:
        with safe_open(file, framework='numpy') as opened:
            metadata = opened.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"'{file}' is cut short, or is no safetensors file "
                         f"({error}). Copy or compute it again") from error
    if metadata.get('format') != format:
        raise ValueError(f"'{file}' holds no {content}. Write such a file "
                         f"with '{writer}'")
    if metadata.get('version') not in versions:
        raise ValueError(f"'{file}' has the format version "
                         f"{metadata.get('version')}, and this release reads "
                         f"{' and '.join(versions)}. Upgrade "
                         f"torch_geometric_tgcn")
    return metadata


def _refuse_folder(file: Path) -> None:
    if file.is_dir():
        raise IsADirectoryError(f"'{file}' is a folder. Name a file in it")
