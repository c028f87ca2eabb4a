import fcntl
import gc
import json
import os
import subprocess
from pathlib import Path

import hypothesis
import pytest
import torch

from engine.common.files import create_private_directory, write_atomically
from engine.data.store import DatasetStore
from engine.training.job_context import JobContext
from engine.training.process_group import ProcessGroup
from tests.support.gpu import HAS_GPU
from tests.support.preparation import prepare_in_process
from tests.support.servers import SshServer
from tests.support.workspace import SHALLOW_OPTION, TIED_DDP_OPTIONS, CliWorkspace, wait_until

pytest_plugins = ["tests.support.tiers"]

hypothesis.settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")

# Tests run in parallel, and idle OpenMP threads would spin on another test's core.
os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# Without a GPU, Triton's interpreter runs the CUDA kernels. Triton reads this as it is imported.
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

REAL_DATA_PATH = os.environ.get("LABTUI_TEST_DATA")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if REAL_DATA_PATH and report.skipped and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped although LABTUI_TEST_DATA is set: {report.longrepr}"
    return report


def pytest_collection_finish():
    gc.freeze()  # so that no collection traverses the imported libraries


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks at exit


@pytest.fixture(autouse=True)
def isolated_user_directories(tmp_path_factory, monkeypatch):
    """Hide the registered runs and settings of the user and of other tests."""
    user_directory = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("XDG_STATE_HOME", str(user_directory / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(user_directory / "config"))


@pytest.fixture(scope="session")
def real_data_directory():
    if not REAL_DATA_PATH:
        pytest.skip("LABTUI_TEST_DATA is not set")
    return Path(REAL_DATA_PATH)


@pytest.fixture(scope="session")
def portrait():
    import matplotlib.cbook
    from PIL import Image

    return Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")).convert("RGB")


@pytest.fixture(scope="session")
def face_directory(tmp_path_factory):
    """7 classes of 20 generated faces: 98 for training, 21 for validation and 21 for testing."""
    from labtui.demo.workspace import render_faces

    directory = tmp_path_factory.mktemp("shared") / "faces"
    render_faces(directory, class_count=7, images_per_class=20, image_size=32)
    return directory


@pytest.fixture(scope="session")
def prepared_data(tmp_path_factory, face_directory):
    """The summary of `face_directory`, prepared in the cache that every workspace uses."""
    settings = CliWorkspace(tmp_path_factory.mktemp("settings"), face_directory).load_settings()
    return prepare_in_process(settings.data)


@pytest.fixture
def workspace(tmp_path, face_directory, prepared_data):
    with CliWorkspace(tmp_path, face_directory) as workspace:
        yield workspace


@pytest.fixture
def job_context(tmp_path, prepared_data):
    """The context of a job on the CPU, with `tmp_path` as its run directory."""
    torch.set_num_threads(1)
    store = DatasetStore(prepared_data.store)
    dataset = store.read_dataset(prepared_data.dataset)
    return JobContext(ProcessGroup(torch.device("cpu")), tmp_path, store, dataset, lambda _: None)


@pytest.fixture
def small_disk(tmp_path):
    """A function that mounts or resizes a real file system, which needs root."""
    mount_point = tmp_path / "disk"
    mount_point.mkdir()

    def mount_disk(megabytes):
        options = f"{'remount,' if mount_point.is_mount() else ''}size={megabytes}m"
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", mount_point]).returncode:
            pytest.skip("cannot mount a small file system")
        return mount_point

    yield mount_disk
    if mount_point.is_mount():
        subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.fixture
def fake_gpus(tmp_path, monkeypatch):
    """A function that sets the GPUs that NVML reports, in this process and its children."""
    from tests.fake_nvml import pynvml

    file = tmp_path / "gpus.json"
    monkeypatch.setattr("engine.cluster.telemetry.pynvml", pynvml)
    monkeypatch.setenv("PYTHONPATH", str(Path(pynvml.__file__).parent))
    monkeypatch.setenv("FAKE_NVML", str(file))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def set_gpus(*gpus):
        entries = [
            {"uuid": f"GPU-{index}-{os.getpid()}", "pids": []} | gpu
            for index, gpu in enumerate(gpus)
        ]
        write_atomically(file, json.dumps(entries).encode())

    return set_gpus


def run_baseline(tmp_path_factory, face_directory, name, *options):
    """Return a workspace whose search `baseline` has finished on two CPU slots with no faults.

    The first of the parallel test processes that needs it runs it, and the others reuse it.
    """
    session_path = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_path = session_path.parent
    path = create_private_directory(session_path / f"{name}-baseline")
    with (path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        workspace = CliWorkspace(path, face_directory)
        if not (path / "runs").exists():
            with workspace:
                environment = {"XDG_STATE_HOME": str(path)}
                workspace.run_cli("run", "baseline", "--wait", *options, env=environment)
                wait_until(lambda: not workspace.find_processes())
    return workspace


@pytest.fixture(scope="session")
def concurrent_baseline(tmp_path_factory, face_directory, prepared_data):
    return run_baseline(tmp_path_factory, face_directory, "concurrent", SHALLOW_OPTION)


@pytest.fixture(scope="session")
def ddp_baseline(tmp_path_factory, face_directory, prepared_data):
    return run_baseline(tmp_path_factory, face_directory, "ddp", *TIED_DDP_OPTIONS)


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with SshServer(tmp_path_factory.mktemp("sshd")) as sshd:
        yield sshd
