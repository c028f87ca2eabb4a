"""A process that runs the face detector and the depth model on a sample image, for `doctor`."""

import sys
from pathlib import Path

import matplotlib

from engine.common.errors import UserError
from engine.data.depth.model_files import create_preprocessing, fetch_depth_model
from engine.data.pipeline_models import create_crop_pipeline
from engine.pipeline.errors import UnusableImageError
from engine.settings.schema import DataSettings


def run_models(data_settings: DataSettings) -> None:
    """Crop matplotlib's sample portrait. Raise if a model fails to load or yields no crop."""
    depth_model_file = fetch_depth_model(data_settings)
    depth_model = depth_model_file.read_bytes() if depth_model_file else b""
    preprocessing = create_preprocessing(data_settings, depth_model)
    if data_settings.depth == "files":  # the portrait has no depth file
        preprocessing = preprocessing.model_copy(update={"depth": "none"})
    portrait_file = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    (crops,) = create_crop_pipeline(preprocessing, depth_model).extract_faces([portrait_file])
    if isinstance(crops, UnusableImageError):
        raise UserError(f"Cannot crop the sample photo {portrait_file}: {crops}.")


if __name__ == "__main__":
    try:
        run_models(DataSettings.model_validate_json(sys.argv[1]))
    except UserError as error:
        print(error)
        sys.exit(2)
