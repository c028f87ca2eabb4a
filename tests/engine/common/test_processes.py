import subprocess
import sys

import pytest

from engine.common.processes import describe_exit

TORCHRUN_OUTPUT = """[rank1]: Traceback (most recent call last):
[rank1]: torch.distributed.DistNetworkError: address already in use
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


@pytest.mark.parametrize(
    ("exit_code", "stderr", "expected"),
    [
        (-9, "ValueError: an earlier one\n", "signal 9 (Killed)"),
        (3, "epoch 1: loss 2.0\n", "exit code 3"),
        (1, "KeyError: 1\n\nOSError: first line\nsecond line\n", "OSError: first line"),
        (1, "  raise MemoryError\nMemoryError\n", "MemoryError"),
        (1, TORCHRUN_OUTPUT, "DistNetworkError: address already in use"),
    ],
)
def test_describe_exit_names_the_cause(exit_code, stderr, expected):
    assert describe_exit(exit_code, stderr) == expected


@pytest.mark.integration
def test_lowest_priority_applies_to_a_session_of_its_own():
    code = (
        "import os; from engine.common.processes import set_lowest_priority as set_priority; "
        "set_priority(); print(os.nice(0), os.getsid(0) == os.getpid())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "19 True\n"
