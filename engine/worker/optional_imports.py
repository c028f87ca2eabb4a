"""Keep a worker from importing slow modules that torch and numba load but do not use.

They would be a third of its start-up time.
"""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

_DYNAMO_NAME = "torch._dynamo"


class _DeferredModule(ModuleType):
    """A module that has only `attributes`, and imports the real one when another is requested."""

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name)
        # `inspect` reads `__file__` from every entry of `sys.modules`.
        vars(self).update(attributes, __file__=__file__)

    def __getattr__(self, name: str) -> Any:
        if isinstance(sys.modules.get(_DYNAMO_NAME), _DeferredModule):
            del sys.modules[_DYNAMO_NAME]
            del torch._dynamo
        return getattr(importlib.import_module(self.__name__), name)


def skip_optional_imports() -> None:
    """Defer the import of torch's compiler, and hide SciPy's BLAS, which no numba kernel calls.

    torch's optimizers and DDP import the compiler only to exclude themselves from compilation,
    which has no effect in a process that compiles nothing. Call this after
    `init_process_group`, which uses the compiler if `sys.modules` has it.
    """
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    utils = _DeferredModule(f"{_DYNAMO_NAME}.utils", get_optimize_ddp_mode=lambda: "ddp_optimizer")
    dynamo = _DeferredModule(
        _DYNAMO_NAME, disable=_return_function, graph_break=lambda: None, utils=utils
    )
    torch._dynamo = sys.modules.setdefault(_DYNAMO_NAME, dynamo)


def _return_function(function: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
    return function
