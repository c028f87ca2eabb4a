"""The statistics with which a network normalizes its input."""

from engine.models.spec import ModelSpec

# ImageNet's RGB statistics, then the depth channel's, on the 0..255 scale.
_MEANS = (123.675, 116.28, 103.53, 100.0)
_DEVIATIONS = (58.395, 57.12, 57.375, 90.0)


def get_input_statistics(spec: ModelSpec) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation of each channel that the stems read."""
    channels = [index for index in range(spec.channel_count) for _ in range(spec.crop_count)]
    return [_MEANS[index] for index in channels], [_DEVIATIONS[index] for index in channels]
