"""Locates, validates and converts the weights of `model.pretrained`, without torch."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from engine.common.errors import UserError
from engine.models.backbones import BACKBONES, map_tensor_key
from engine.models.block_id import BLOCK_KEY_PREFIX, DEPTH_STEM_ID, STEM_ID, BlockId
from engine.models.export_reader import (
    WEIGHTS_FILE,
    ExportContents,
    find_export_directory,
    read_export,
    read_export_card,
    resolve_weights_file,
    validate_export,
)
from engine.models.heads.definitions import HeadDefinition
from engine.models.spec import ModelSpec
from engine.pipeline.card import CARD_FILE
from engine.settings.schema import BackboneName

# numpy is imported lazily: it takes 0.1 s, and most commands do not need it.
if TYPE_CHECKING:
    import numpy as np

type _ArrayDict = dict[str, np.ndarray]

_SETTING_NAME = "model.pretrained"
_STEM_WEIGHT_KEYS = {STEM_ID.format_weight_key(0), DEPTH_STEM_ID.format_weight_key(0)}


class PretrainedWeights(NamedTuple):
    weights: bytes
    """A tensor file with the keys of `Network`."""
    export: ExportContents | None
    """The export that the weights were converted from, if any."""

    @property
    def training_hashes(self) -> bytes | None:
        return self.export.training_hashes if self.export else None


def load_pretrained_weights(pretrained: bool | Path, spec: ModelSpec) -> PretrainedWeights | None:
    """Convert the weights that `pretrained` refers to for `spec`. Return None if it is False.

    Raise `UserError` if they are unavailable, unreadable or incompatible with `spec`.
    """
    if pretrained is False:
        return None
    from engine.common.tensor_files import dump_arrays

    file = _fetch_imagenet_file(spec) if pretrained is True else resolve_weights_file(pretrained)
    if file.name == WEIGHTS_FILE and not file.exists():
        raise UserError(f"{_SETTING_NAME}: {file.parent} is not an export. Export a run first.")
    export_directory = find_export_directory(pretrained)
    if export_directory is None:
        return PretrainedWeights(dump_arrays(_convert_weights_file(file, spec)), None)
    export = read_export(export_directory, _SETTING_NAME)
    arrays = _convert_export(export, file, spec)
    return PretrainedWeights(dump_arrays(arrays), export)


def validate_pretrained_head(pretrained: bool | Path, head: HeadDefinition) -> None:
    """Raise `UserError` if `model.head` extends a trained head that `model.pretrained` lacks."""
    if not head.extends_pretrained_head:
        return
    card = read_export_card(pretrained)
    if card is None and isinstance(pretrained, Path):
        validate_export(pretrained, _SETTING_NAME)
    head.validate_pretrained_head(card.spec.head if card else None)


def get_imagenet_repository(backbone: BackboneName, width: float) -> str | None:
    """Return the Hugging Face repository with matching ImageNet weights, if there is one."""
    return BACKBONES[backbone].imagenet_repository if width == 1 else None


def _fetch_imagenet_file(spec: ModelSpec) -> Path:
    """Return the cached ImageNet weights for `spec`, after downloading them if necessary."""
    repository = get_imagenet_repository(spec.backbone, spec.width)
    if not repository:
        raise UserError(
            f"labtui has no ImageNet weights for {spec.backbone} at width {spec.width}. "
            f"Set {_SETTING_NAME} to false, or to a weights file."
        )
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    cached_file = try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached_file, str):
        return Path(cached_file)
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # huggingface_hub does not wrap its HTTP client's errors
        raise UserError(
            f"Cannot download the ImageNet weights {repository} ({type(error).__name__}). "
            f"Without network access, copy its {WEIGHTS_FILE} to this machine and set "
            f"{_SETTING_NAME} to that file."
        ) from None


def _convert_weights_file(file: Path, spec: ModelSpec) -> _ArrayDict:
    """Return the block tensors of a safetensors `file` that is not part of an export."""
    import safetensors.numpy

    from engine.common.tensor_files import CHECKSUM

    try:
        arrays = safetensors.numpy.load(file.read_bytes())
    except (OSError, safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{_SETTING_NAME}: cannot read {file} as safetensors: {error}") from None
    if CHECKSUM in arrays:  # labtui wrote the file
        raise UserError(
            f"{_SETTING_NAME}: nothing says which photos {file} was trained on, so test photos "
            f"could be among them. Set it to an export directory, with an intact {CARD_FILE}."
        )
    block_arrays = _extract_block_arrays(arrays, spec.backbone)
    # The file has the unchanged backbone. Changed stages inherit the regions that overlap.
    mismatch = _find_shape_mismatch(block_arrays, spec.model_copy(update={"changes": ()}))
    if mismatch:
        raise UserError(f"{_SETTING_NAME}: {file} {mismatch}.")
    return _convert_stems(block_arrays, 1, spec.crop_count)


def _convert_export(export: ExportContents, file: Path, spec: ModelSpec) -> _ArrayDict:
    """Return the export's tensors, without those that `spec` must train from scratch."""
    import safetensors.numpy

    from engine.common.tensor_files import CHECKSUM

    arrays = safetensors.numpy.load(export.weights)
    exported_spec = export.card.spec
    # Stages that `spec` changes relative to the export inherit the regions that overlap.
    expected_spec = spec.model_copy(update={"changes": exported_spec.changes})
    mismatch = _find_shape_mismatch(_extract_block_arrays(arrays, spec.backbone), expected_spec)
    if mismatch:
        raise UserError(
            f"{_SETTING_NAME}: {file} {mismatch}. "
            f"It is a {exported_spec.backbone} of width {exported_spec.width}."
        )
    dropped_prefixes: tuple[str, ...] = (CHECKSUM, "policy.")
    if not spec.head_definition.extends_pretrained_head:
        dropped_prefixes += ("classifier.",)
    arrays = {key: array for key, array in arrays.items() if not key.startswith(dropped_prefixes)}
    return _convert_stems(arrays, exported_spec.crop_count, spec.crop_count)


def _extract_block_arrays(arrays: _ArrayDict, backbone: BackboneName) -> _ArrayDict:
    """Return the arrays that belong to blocks, under the keys of `Network`."""
    mapped_arrays = {map_tensor_key(backbone, key): array for key, array in arrays.items()}
    return {key: array for key, array in mapped_arrays.items() if key.startswith(BLOCK_KEY_PREFIX)}


def _convert_stems(
    arrays: _ArrayDict, source_crop_count: int, target_crop_count: int
) -> _ArrayDict:
    """Return `arrays` with stem weights for `target_crop_count` crops of each image channel.

    A whole image replaces every crop of a glimpse, so their weights are summed. The widest crop
    replaces a whole image, so the inner crops get zero weights.
    """
    if source_crop_count == target_crop_count:
        return arrays
    converted_arrays = dict(arrays)
    for key in arrays.keys() & _STEM_WEIGHT_KEYS:
        weight = arrays[key]
        summed_weight = weight.reshape(len(weight), -1, source_crop_count, *weight.shape[2:]).sum(2)
        converted_weight = summed_weight.repeat(target_crop_count, 1)
        for crop_index in range(1, target_crop_count):
            converted_weight[:, crop_index::target_crop_count] = 0
        converted_arrays[key] = converted_weight
    return converted_arrays


def _find_shape_mismatch(block_arrays: _ArrayDict, spec: ModelSpec) -> str | None:
    """Return a phrase that says how `block_arrays` differs from `spec`, or None if they match."""
    wrong_backbone_message = f"is not a {spec.backbone} of width {spec.width}"
    try:
        stored_ids = set(map(BlockId.from_tensor_key, block_arrays))
    except ValueError:
        return wrong_backbone_message
    plans = spec.get_blocks()
    surplus_ids = sorted(stored_ids - {plan.id for plan in plans} - {DEPTH_STEM_ID})
    has_surplus_blocks = any(block_id.kind != "replica" for block_id in surplus_ids)
    if has_surplus_blocks or not _has_backbone_shapes(block_arrays, spec):
        return wrong_backbone_message
    if surplus_ids:
        positions = ", ".join(str(block_id.position) for block_id in surplus_ids)
        return f"has replicas that would be lost; add {positions} to model.replicas"
    for plan in plans:
        is_stored_tied = plan.id.format_weight_key(0) not in block_arrays
        if plan.id in stored_ids and is_stored_tied != plan.is_tied:
            return f"has another kind of replica than search.replica = {spec.replica!r}"
    return None


def _has_backbone_shapes(block_arrays: _ArrayDict, spec: ModelSpec) -> bool:
    """Return whether every convolution of `spec` is stored, replicas and the depth stem aside."""
    for plan in spec.get_blocks():
        if plan.id.kind in ("replica", "depth_stem"):
            continue
        # Only the stem's output channels are compared, since its input may gain or lose depth.
        axis_count = 1 if plan.id == STEM_ID else None
        for index, conv in enumerate(plan.all_convs):
            weight = block_arrays.get(plan.id.format_weight_key(index))
            if weight is None or weight.shape[:axis_count] != conv.weight_shape[:axis_count]:
                return False
    return True
