"""Install a worker's environment on a server that has only Python, rsync and sshd, and test it."""

import importlib.metadata
import importlib.util
import re
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from engine.cluster.gpu_availability import GpuAvailability
from engine.cluster.server_errors import ServerError, ServerErrorKind
from engine.cluster.telemetry import read_torch_version
from engine.cluster.transports import create_transport
from engine.cluster.transports.ssh import SshTransport, build_python_script
from engine.common.user_account import get_home_directory
from engine.provisioning.server_checks import get_toolchain_problem
from engine.provisioning.server_info import (
    ServerInfo,
    get_configured_gpus,
    probe_server,
    run_smoke_test,
    validate_server,
)
from engine.provisioning.torch_builds import (
    UnsupportedHardwareError,
    UnsupportedPythonError,
    format_index_hint,
    select_torch_build,
)
from engine.settings.schema import ServerSettings

MessageCallback = Callable[[str], None]

# What an agent and a worker import, besides torch. Images are prepared on the controller's machine.
REQUIRED_PACKAGES = (
    "aiofiles",
    "numba",
    "numpy",
    "nvidia-ml-py",
    "onnx",
    "psutil",
    "pydantic",
    "safetensors",
)
_PIP_TIMEOUT_SECONDS = 4 * 3600
"""Enough to download torch and its CUDA libraries, about 5 GB, at 0.5 MB/s."""
# Creates a virtual environment at $environment, unless one exists whose Python is at least 3.12
# and below $python_limit.
# Python 3.15 is the last choice, as the torch releases that support V100s have no build for it.
# The script is one line, because csh rejects a newline inside quotes.
_CREATE_ENVIRONMENT_SCRIPT = (
    'is_below() { "$1" -c "import sys; sys.exit(not (3, 12) <= sys.version_info < ($2))"; }; '
    'is_below "$environment/bin/python" $python_limit 2>/dev/null && exit; '
    "for limit in 3,15 $python_limit; do "
    "for python in python3 python3.14 python3.13 python3.12; do "
    "is_below $python $limit 2>/dev/null && "
    'exec $python -m venv --clear --without-pip "$environment"; done; done; '
    'echo "$failure_message" >&2; exit 1'
)


async def set_up_server(server: ServerSettings, report_progress: MessageCallback) -> None:
    """Install an environment on `server` and run a training step in it, or raise `ServerError`.

    This machine's environment, and one that `server.python` names, are tested but never changed.
    """
    transport = create_transport(server)
    async with transport.open_session():
        if isinstance(transport, SshTransport) and not server.python:
            await _install_environment(transport, report_progress)
        info = await validate_server(transport, get_home_directory())
        devices = _select_smoke_test_devices(server, info)
        report_progress(
            "Waiting for an allocation to train a step in" if server.slurm else "Training a step"
        )
        result = await run_smoke_test(transport, devices)
    problem = get_toolchain_problem(result, get_configured_gpus(server, info))
    if problem:
        report_progress(
            f"{server.name}: {problem.description} Until then it trains with PyTorch's kernels, "
            'and fails with train.kernels = "fused".'
        )
    report_progress(
        f"{server.name} is ready: Python {info.python_version} and torch {info.torch_version} "
        f"trained a step on {', '.join(result.step_descriptions)}."
    )


async def _install_environment(
    transport: SshTransport,
    report_progress: MessageCallback,
    python_error: UnsupportedPythonError | None = None,
) -> None:
    """Install all packages. After a `python_error`, replace the environment with an older one."""
    server = transport.server
    environment_path = transport.workdir / "venv"
    report_progress(f"Creating a Python environment in {environment_path}")
    python_limit = "3,15" if python_error else "4,0"
    failure_message = (
        f"{python_error.cause} Put Python 3.12, 3.13 or 3.14 on its PATH"
        if python_error
        else "it has no Python 3.12 or newer on its PATH. Install one"
    )
    await transport.run_script(
        f"environment={shlex.quote(str(environment_path))}; python_limit={python_limit}; "
        f"failure_message={shlex.quote(failure_message)}; {_CREATE_ENVIRONMENT_SCRIPT}"
    )
    pip_path = await _upload_pip(transport)
    await _run_pip_install(transport, pip_path, _list_requirements(), report_progress)

    # The choice of torch depends on the GPUs, and probing them needs the other packages.
    info = await probe_server(transport, get_home_directory(), on_devices=True)
    is_allocated = server.slurm and not server.devices
    gpus = info.gpus if is_allocated else get_configured_gpus(server, info)
    try:
        pip_arguments = select_torch_build(
            gpus, info.driver_cuda_version, info.python_version, read_torch_version() or ""
        )
    except UnsupportedHardwareError as error:
        if isinstance(error, UnsupportedPythonError) and not python_error:
            await _install_environment(transport, report_progress, error)
            return
        raise ServerError(server, error.cause, error.fix, ServerErrorKind.INSTALLATION) from None
    await _run_pip_install(transport, pip_path, pip_arguments, report_progress)


def _list_requirements() -> list[str]:
    """Return labtui's declared requirement, with its version bounds, for each required package."""
    return [
        requirement
        for requirement in importlib.metadata.requires("labtui") or ()
        if re.split(r"[^\w-]", requirement)[0] in REQUIRED_PACKAGES
    ]


async def _upload_pip(transport: SshTransport) -> str:
    """Upload the local pip package, and return the remote directory to put on PYTHONPATH.

    Debian's base Python has neither pip nor ensurepip.
    """
    module_spec = importlib.util.find_spec("pip")
    assert module_spec and module_spec.origin
    local_path = Path(module_spec.origin).parent
    relative_paths = [
        str(file.relative_to(local_path))
        for file in local_path.rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    ]
    remote_path = transport.get_remote_path(local_path, f"pip-{importlib.metadata.version('pip')}")
    await transport.upload_files(local_path, f"{remote_path}/pip", relative_paths)
    return remote_path


async def _run_pip_install(
    transport: SshTransport,
    pip_path: str,
    requirements: Sequence[str],
    report_progress: MessageCallback,
) -> None:
    report_progress(f"Installing {' '.join(requirements)}")
    pip_command = [transport.python, "-m", "pip", "install", "--quiet", "--no-input", *requirements]
    try:
        await transport.run_script(build_python_script(pip_path, pip_command), _PIP_TIMEOUT_SECONDS)
    except ServerError as error:
        raise ServerError(
            transport.server,
            f"pip failed: {error.description}",
            f"{format_index_hint(requirements)}If the server has no network, create an "
            f"environment with torch and {', '.join(REQUIRED_PACKAGES)} yourself, and set the "
            "server's `python` to it.",
            error.kind,
        ) from None


def _select_smoke_test_devices(server: ServerSettings, info: ServerInfo) -> list[str]:
    """Return the smoke test's arguments. They exclude each GPU that another user or run is on."""
    if server.slurm:
        return ["cpu"] if server.devices else ["all"]
    availability = GpuAvailability(cooldown_seconds=0, clock=time.monotonic)
    gpus = get_configured_gpus(server, info)
    return [gpu.uuid for gpu in gpus if not availability.get_unavailable_reason(gpu)] or ["cpu"]
