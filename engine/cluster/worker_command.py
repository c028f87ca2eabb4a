"""The command and environment that start a worker, through torchrun if it has several ranks."""

import os
import re

from engine.cluster.network import LOOPBACK
from engine.cluster.protocol import StartWorker
from engine.cluster.torchrun_plugin import BACKEND_NAME, create_plugin_archive
from engine.common.processes import MALLOC_ENVIRONMENT, build_module_command

# Inherited from an outer launcher, these would make a worker wait for ranks that do not exist, or
# listen on another address.
_LAUNCHER_VARIABLES = re.compile("RANK|WORLD_SIZE|LOCAL_RANK|PET_.*|NCCL_COMM_ID")


def build_worker_command(request: StartWorker) -> list[str]:
    worker_command = build_module_command("engine.worker", request.setup.model_dump_json())
    if not _needs_torchrun(request):
        return worker_command
    options = [
        f"--rdzv-backend={BACKEND_NAME}",
        f"--nproc-per-node={len(request.devices)}",
        f"--log-dir={request.setup.run_path}/torchrun",  # the default is in /tmp
    ]
    if rendezvous := request.rendezvous:
        options += [
            f"--nnodes={rendezvous.node_count}",
            f"--rdzv-id={rendezvous.id}",  # excludes another run's node that uses the same port
            f"--rdzv-endpoint={rendezvous.address}",
            f"--rdzv-conf=master-port={rendezvous.port},node-rank={rendezvous.node_rank}",
        ]
    else:
        options.append(f"--rdzv-endpoint={LOOPBACK.address.ip}")
    return build_module_command("torch.distributed.run", *options, "--no-python", *worker_command)


def build_worker_environment(request: StartWorker) -> dict[str, str]:
    interface_name = request.rendezvous.interface_name if request.rendezvous else LOOPBACK.name
    inherited = {
        name: value for name, value in os.environ.items() if not _LAUNCHER_VARIABLES.fullmatch(name)
    }
    environment = {
        **MALLOC_ENVIRONMENT,
        # By default an idle OpenMP thread spins for milliseconds, on a core that another needs.
        "GOMP_SPINCOUNT": "2000",
        # By default, CUDA maps all streams to 8 hardware queues, and jobs would block each other.
        **({} if _needs_torchrun(request) else {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}),
        **inherited,
        "CUDA_VISIBLE_DEVICES": ",".join(device.uuid for device in request.devices if device.uuid),
        "OMP_NUM_THREADS": "1",  # until a job sets its `thread_count`
        "NUMBA_NUM_THREADS": str(request.setup.max_thread_count),
        "GLOO_SOCKET_IFNAME": interface_name,
        "NCCL_SOCKET_IFNAME": f"={interface_name}",  # without "=", NCCL matches it as a prefix
        "NCCL_RAS_ENABLE": "0",  # its status port would answer every user of the machine
    }
    if _needs_torchrun(request):
        python_path = inherited.get("PYTHONPATH"), str(create_plugin_archive())
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
    return environment


def _needs_torchrun(request: StartWorker) -> bool:
    return request.rendezvous is not None or len(request.devices) > 1
