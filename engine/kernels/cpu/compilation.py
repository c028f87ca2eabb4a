"""The decorators that compile this package's functions with numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

from engine.common.digests import compute_short_digest

_SOURCE_DIGEST = compute_short_digest(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def compile_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(**options)(function))


def compile_serial_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile and cache a function that Python calls."""
    # numba names the cache file after the function, and ignores changes to the modules it calls.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    return cast(F, numba.njit(cache=True, **_OPTIONS, **options)(function))


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `compile_serial_kernel`, and run `prange` loops, but nothing else, in parallel."""
    passes = "comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"
    return compile_serial_kernel(function, parallel=dict.fromkeys(passes, False))
