"""Removes the work of Triton's interpreter that has no effect on a kernel's results."""

import dataclasses

import triton.language as tl
from triton.runtime import interpreter

from tests.engine.kernels.tiles import use_interpreter_tiles
from tests.support.gpu import HAS_GPU


def optimize_interpreter(monkeypatch):
    if HAS_GPU:
        return
    use_interpreter_tiles(monkeypatch)
    # Each integer operation computes an overflow assertion, which is discarded without `debug`.
    options = dataclasses.replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)
    patch_language = interpreter._patch_lang

    def patch_language_once(function):
        """Skip a device function's patch of `tl`, which its kernel's launch has already applied."""
        is_patched = function.__module__.startswith("engine.") and not tl.core.is_builtin(tl.load)
        return None if is_patched else patch_language(function)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_language_once)
