"""Selects the model file for `data.depth`. Each run and each export keeps a copy of that file."""

from pathlib import Path

from engine.common.digests import compute_short_digest
from engine.data.depth.facemesh_download import fetch_facemesh_archive
from engine.data.store import LATEST_PREPROCESSING_VERSION, Preprocessing
from engine.settings.schema import DataSettings


def fetch_depth_model(data_settings: DataSettings) -> Path | None:
    """Download or convert the depth model. Return its cached file, or None if none is needed."""
    if data_settings.depth == "facemesh":
        return fetch_facemesh_archive(data_settings.facemesh)
    if data_settings.depth == "prnet":
        from engine.data.depth.prnet_conversion import convert_prnet_checkpoint  # imports NumPy

        return convert_prnet_checkpoint(data_settings.prnet)
    return None


def create_preprocessing(data_settings: DataSettings, depth_model: bytes) -> Preprocessing:
    """Return the preprocessing parameters. `depth_model` is the content of the model's file."""
    weights_digest = compute_short_digest(depth_model) if data_settings.depth == "prnet" else ""
    return Preprocessing(
        version=LATEST_PREPROCESSING_VERSION,
        size=data_settings.size,
        detect=data_settings.detect,
        depth=data_settings.depth,
        depth_weights=weights_digest,
        aligned=data_settings.align,
    )
