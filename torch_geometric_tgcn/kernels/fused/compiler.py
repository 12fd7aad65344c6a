"""Compiles a loop on its first use, or loads it from Numba's disk cache."""
import contextlib
import importlib
from array import array
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from xxhash import xxh3_64_hexdigest

from ... import threads

# No loop allocates or raises.
OPTIONS: dict[str, Any] = dict(error_model='numpy', _nrt=False)


@cache
def task(module: str, dtype: torch.dtype) -> Any:
    """The module's ``run``, whose job points to values of this dtype."""
    import numba
    from numba.core.registry import cpu_target

    loop = importlib.import_module(f'.{module}', __package__).run
    # Another thread may be naming the same loop for another dtype.
    run = FunctionType(loop.__code__, loop.__globals__)
    values = getattr(numba, str(dtype).removeprefix('torch.'))
    signature = numba.void(numba.int64, numba.int64,
                           numba.types.CPointer(values))
    # Numba watches only the loop's own file, and numbers the variants of one
    # name with no lock. So all that shapes the machine code is in the name.
    sources = sorted(Path(__file__).parent.glob('*.py'))
    processor = cpu_target.target_context.codegen().magic_tuple()
    version = xxh3_64_hexdigest(b''.join(map(Path.read_bytes, sources))
                                + f'{numba.__version__} {processor}'.encode())
    function: Any
    for copy in ('a', 'b'):  # The second replaces a damaged first.
        run.__qualname__ = f'run_{values}_{version}_{copy}'
        with contextlib.suppress(Exception):
            function = numba.cfunc(signature, cache=True, **OPTIONS)(run)
            break
    else:  # No folder can take the cache.
        function = numba.cfunc(signature, **OPTIONS)(run)
    pointer: Any = threads.Task(function.address)
    pointer.owner = function
    return pointer


def pack(job: Sequence[int]) -> bytes:
    return array('q', job).tobytes()
