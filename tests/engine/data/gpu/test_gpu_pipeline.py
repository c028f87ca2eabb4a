"""A shard writer's pipeline, against a server on a thread of this process."""

import io
import socket
import threading
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from PIL import ExifTags, Image

from engine.data.depth.facemesh_download import fetch_facemesh_archive
from engine.data.gpu import gpu_pipeline, session
from engine.data.gpu.batch_cropper import BatchCropper
from engine.data.gpu.gpu_pipeline import MAX_MEAN_DIFFERENCE, GpuPipeline, compute_difference
from engine.data.gpu.protocol import READY_MESSAGE
from engine.data.gpu.resampling import ImageBatch
from engine.data.gpu.server import serve_requests
from engine.data.gpu.session import GpuConnection
from engine.data.pipeline_models import create_crop_pipeline, get_pipeline_models
from engine.data.store import Preprocessing
from engine.pipeline.colour_profiles import _create_display_p3_profile
from tests.support.workspace import wait_until

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore:The image decoding and encoding capabilities"),
]


@pytest.fixture(scope="module")
def photo_files(tmp_path_factory, write_photos):
    return write_photos(tmp_path_factory.mktemp("photos"), 8)


@pytest.fixture(autouse=True)
def short_verification(monkeypatch):
    monkeypatch.setattr(gpu_pipeline, "_VERIFIED_CROP_COUNT", 3)


def extract_and_compare(files, device, depth="none"):
    """Assert that each result is the CPU's. Return the number from the GPU, and the log."""
    preprocessing = Preprocessing(version=3, size=64, detect="mtcnn", depth=depth)
    depth_model = fetch_facemesh_archive().read_bytes() if depth == "facemesh" else b""
    cpu_pipeline = create_crop_pipeline(preprocessing, depth_model)
    models = get_pipeline_models(preprocessing, depth_model)
    cropper = BatchCropper(preprocessing, models.__getitem__, device)
    shared_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def run_server():
        with server_socket:
            serve_requests(server_socket, cropper)

    thread = threading.Thread(target=run_server)
    thread.start()
    log_file = io.BytesIO()
    with shared_socket:
        connection = GpuConnection(shared_socket, log_file)
        wait_until(connection.is_ready)
        pipeline = GpuPipeline(cpu_pipeline, connection)
        results = list(pipeline.extract_faces(files))
    thread.join()
    for actual, expected in zip(results, cpu_pipeline.extract_faces(files), strict=True):
        if isinstance(expected, list):
            assert compute_difference(actual[0], expected) <= MAX_MEAN_DIFFERENCE
        else:
            assert str(actual) == str(expected)
    return pipeline.gpu_crop_count, log_file.getvalue().decode()


def test_real_photos_have_the_crops_and_depth_of_the_cpu(device, real_data_directory):
    files = sorted(real_data_directory.glob("lfw62/*/*"))[::120]
    gpu_crop_count, log = extract_and_compare(files, device, "facemesh")
    assert gpu_crop_count > 0.75 * len(files)
    assert not log


def test_only_ordinary_photos_are_cropped_on_the_gpu(device, photo_files, portrait, tmp_path):
    ordinary_count, _ = extract_and_compare(photo_files, device, "facemesh")
    assert ordinary_count >= 5
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    portrait.rotate(180).save(tmp_path / "exif.jpg", exif=exif)
    portrait.rotate(90, expand=True).save(tmp_path / "sideways.jpg")
    portrait.save(tmp_path / "profile.jpg", icc_profile=_create_display_p3_profile())
    portrait.save(tmp_path / "png.jpg", "png", compress_level=0)
    portrait.convert("CMYK").save(tmp_path / "cmyk.jpg")
    portrait.resize((2048, 2400)).save(tmp_path / "large.jpg")
    portrait.resize((30, 35)).save(tmp_path / "small.jpg")
    Image.new("RGB", (64, 64)).save(tmp_path / "no-face.jpg")
    (tmp_path / "truncated.jpg").write_bytes(photo_files[0].read_bytes()[:2000])
    files = [tmp_path / "missing.jpg", *photo_files[:4], *tmp_path.iterdir(), *photo_files[4:]]
    assert extract_and_compare(files, device) == (ordinary_count, "")


@pytest.mark.parametrize("fault", ["error", "other pixels"])
def test_faulty_decoder_is_replaced_by_the_pixels_of_the_cpu(photo_files, monkeypatch, fault):
    decode_jpeg = torchvision.io.decode_jpeg

    def decode_with_fault(*arguments, **options):
        if fault == "error":
            raise RuntimeError("nvjpegDecodeBatched failed")
        return [image // 2 for image in decode_jpeg(*arguments, **options)]

    monkeypatch.setattr(torchvision.io, "decode_jpeg", decode_with_fault)
    gpu_crop_count, log = extract_and_compare(photo_files, torch.device("cpu"))
    assert gpu_crop_count >= 5
    assert not log


def test_photo_that_is_misread_after_the_verification_goes_to_the_cpu(photo_files, monkeypatch):
    decode_jpeg = torchvision.io.decode_jpeg

    def invert_last_image(*arguments, **options):
        *images, last_image = decode_jpeg(*arguments, **options)
        return [*images, 255 - last_image]

    monkeypatch.setattr(torchvision.io, "decode_jpeg", invert_last_image)
    assert extract_and_compare(photo_files, torch.device("cpu"))[0] >= 4


def test_disagreement_is_logged_and_no_gpu_crop_is_used(photo_files, monkeypatch):
    crop_regions = ImageBatch.crop_regions
    monkeypatch.setattr(ImageBatch, "crop_regions", lambda *items: crop_regions(*items) // 2)
    gpu_crop_count, log = extract_and_compare(photo_files, torch.device("cpu"))
    assert gpu_crop_count == 0
    assert "3 of its first 3 crops differ from the CPU's" in log


def test_out_of_memory_error_is_logged_and_loses_no_photo(photo_files, monkeypatch, capsys):
    error = torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")
    monkeypatch.setattr(ImageBatch, "crop_regions", mock.Mock(side_effect=error))
    assert extract_and_compare(photo_files, torch.device("cpu"))[0] == 0
    assert "OutOfMemoryError: CUDA out of memory. Tried" in capsys.readouterr().err


def test_server_that_does_not_reply_is_disconnected(photo_files, monkeypatch):
    monkeypatch.setattr(session, "_REPLY_TIMEOUT_SECONDS", 0.01)
    preprocessing = Preprocessing(version=3, size=64, detect="mtcnn", depth="none")
    log_file = io.BytesIO()
    shared_socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with shared_socket, server_socket:
        server_socket.send(READY_MESSAGE)
        connection = GpuConnection(shared_socket, log_file)
        pipeline = GpuPipeline(create_crop_pipeline(preprocessing), connection)
        [[crop]] = pipeline.extract_faces(photo_files[:1])
    assert np.any(crop.pixels)
    assert b"no reply" in log_file.getvalue()
