"""The process that uses the GPU. Any error ends it, and the shard writers continue on the CPU.

Its arguments are a torch device, the JSON of a `Preprocessing`, and the depth model's file or "".
"""

import contextlib
import os
import select
import socket
import sys
from pathlib import Path

import torch

from engine.common.processes import raise_gc_threshold
from engine.data.gpu.access import format_failure
from engine.data.gpu.batch_cropper import BatchCropper
from engine.data.gpu.protocol import READY_MESSAGE, CropRequest, read_arrays, write_arrays
from engine.data.pipeline_models import get_pipeline_models
from engine.data.store import Preprocessing

_MAX_MERGED_REQUEST_COUNT = 8


def serve_requests(connection: socket.socket, cropper: BatchCropper) -> None:
    """Answer the requests on `connection` until it is shut down."""
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        connection.send(READY_MESSAGE)
        while _serve_batch(connection, cropper):
            pass


def _serve_batch(connection: socket.socket, cropper: BatchCropper) -> bool:
    """Wait for a request, and merge it with those that are queued. Return False to exit."""
    with contextlib.ExitStack() as stack:
        channels = []
        for _ in range(_MAX_MERGED_REQUEST_COUNT):
            _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
            if not descriptors:
                return False
            file = stack.enter_context(os.fdopen(descriptors[0], "r+b", buffering=0))
            channels.append((file, stack.enter_context(socket.socket(fileno=descriptors[1]))))
            if not select.select([connection], [], [], 0)[0]:
                break
        array_count = len(CropRequest._fields)
        requests = [CropRequest(*read_arrays(file, array_count)) for file, _ in channels]
        try:
            replies = cropper.crop_faces(requests)
        except Exception as error:  # reported before the writers wake
            print(format_failure(f"{type(error).__name__}: {error}"), file=sys.stderr, flush=True)
            return False
        for (file, reply_socket), reply in zip(channels, replies, strict=True):
            write_arrays(file, reply)
            reply_socket.send(b"\0")
    return True


def main() -> None:
    raise_gc_threshold()
    device_name, preprocessing_json, depth_model_file = sys.argv[1:]
    preprocessing = Preprocessing.model_validate_json(preprocessing_json)
    depth_model = Path(depth_model_file).read_bytes() if depth_model_file else b""
    models = get_pipeline_models(preprocessing, depth_model)
    cropper = BatchCropper(preprocessing, models.__getitem__, torch.device(device_name))
    serve_requests(socket.socket(fileno=sys.stdin.fileno()), cropper)


if __name__ == "__main__":
    main()
