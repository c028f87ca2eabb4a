from collections import Counter

import pytest

from engine.cluster.device_ids import DeviceId
from engine.data.sources.file_counts import FileCounts
from engine.search.registry import STRATEGIES, create_strategy
from engine.settings.loading import validate_settings
from labtui.tui.view_models.duration_estimate import (
    MeasuredSpeed,
    estimate_duration,
    format_duration_estimate,
    read_measured_speeds,
)

FILE_COUNTS = FileCounts(Counter(a=5000, b=5000), is_complete=True)
GPU_IDS = [DeviceId("server1", str(index)) for index in range(4)]


def test_single_model_takes_its_images_divided_by_the_measured_speed():
    settings = validate_settings({"search": {"strategy": "single"}, "train": {"patience": 0}})
    madds = create_strategy(settings, 2).base_spec.mult_add_count
    speed = MeasuredSpeed("earlier", "server1", "cuda", madds_per_s=100 * madds)
    duration = estimate_duration(settings, GPU_IDS, FILE_COUNTS, speed)
    expected_seconds = 10 * (7000 + 0.35 * 1500) / 100
    assert duration.min_seconds == duration.max_seconds == pytest.approx(expected_seconds, abs=1)


@pytest.mark.parametrize("mode", ["concurrent", "ddp", "hybrid"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_more_devices_never_take_longer(strategy, mode):
    settings = validate_settings({"search": {"strategy": strategy, "mode": mode}})
    one_gpu, four_gpus = (
        estimate_duration(settings, GPU_IDS[:count], FILE_COUNTS, None) for count in (1, 4)
    )
    assert 0 < four_gpus.min_seconds <= four_gpus.max_seconds <= one_gpu.max_seconds


def test_speed_of_an_earlier_run_applies_only_to_its_kind_of_device(fake_run):
    settings = fake_run.settings
    speeds = read_measured_speeds(settings.runs)
    cpu_ids = [DeviceId("server1", "cpu0")]
    assert "speed of faces-03" in format_duration_estimate(settings, GPU_IDS, FILE_COUNTS, speeds)
    assert "assumed speed" in format_duration_estimate(settings, cpu_ids, FILE_COUNTS, speeds)
