"""Check that the model and search settings are consistent. None of these checks reads the data."""

from engine.common.errors import UserError
from engine.models.export_reader import read_export_card
from engine.models.heads.definitions import HEADS
from engine.models.pretrained import validate_pretrained_head
from engine.models.spec import ModelSpec
from engine.models.stages import VALID_RANGES_MESSAGE
from engine.search.registry import create_strategy
from engine.search.replication import validate_replica_positions
from engine.settings.loading import validate_settings
from engine.settings.schema import DataSettings, ModelSettings, Settings

_ARCHITECTURE_KEYS = "backbone", "width", "replicas", "changes"


def apply_export_architecture(settings: Settings) -> Settings:
    """Replace default architecture settings by those of the export in `model.pretrained`.

    An export's weights fit only its own architecture, and its replicas would otherwise be lost.
    """
    card = read_export_card(settings.model.pretrained)
    if card is None:
        return settings
    export_spec = card.spec
    model_table = {
        key: getattr(export_spec, key)
        for key in _ARCHITECTURE_KEYS
        if getattr(settings.model, key) == getattr(ModelSettings(), key)
    }
    head = HEADS[settings.effective_head]
    data_table = {}
    if head.freezes_backbone:  # which then needs the input that it was trained on
        model_table |= {"input": export_spec.input, "resolution": export_spec.resolution}
        if settings.data.size == DataSettings().size:
            data_table["size"] = export_spec.size
        if card.is_aligned and settings.data.detect != "none":
            data_table["align"] = True
    if head.required_view is None:
        model_table["view"] = settings.model.view or export_spec.view
    search_table = {"replica": export_spec.replica} if export_spec.replicas else {}
    tables = {"data": data_table, "model": model_table, "search": search_table}
    return validate_settings(settings.model_dump(), tables)


def validate_input(settings: Settings) -> None:
    if settings.model.input != "rgb" and settings.data.depth == "none":
        raise UserError(
            f'model.input = "{settings.model.input}" needs depth, but data.depth is "none". '
            'Set model.input = "rgb", or choose a source of depth.'
        )


def validate_model(settings: Settings, class_count: int = 2) -> ModelSpec:
    """Return the base model's spec. Only the check of a budget depends on `class_count`."""
    spec = ModelSpec.from_settings(settings, class_count)
    strategy = create_strategy(settings, class_count)
    validate_input(settings)
    _validate_blends(settings)
    is_search = strategy.describe_search().is_architecture_search
    if not (is_search or settings.train.epochs):
        raise UserError(
            "train.epochs = 0 would leave the model's head random, even with model.pretrained. "
            "Set it to 1 or more. Only a search can skip the training of its base model."
        )
    spec.head_definition.validate_settings(settings.model, is_search=is_search)
    validate_pretrained_head(settings.model.pretrained, spec.head_definition)
    _validate_stage_changes(spec)
    validate_replica_positions(spec, spec.replicas, "model.replicas")
    strategy.plan_first_round()
    return spec


def _validate_blends(settings: Settings) -> None:
    requirements = {
        "data.align = true": settings.data.align,
        'model.head = "cosface"': settings.effective_head == "cosface",
        "model.verifier to be enabled, as the verifier is its teacher": settings.model.verifier,
        "model.teacher to be unset": not settings.model.teacher,
    }
    for requirement, is_met in requirements.items():
        if settings.train.blends and not is_met:
            raise UserError(
                f"train.blends = {settings.train.blends} needs {requirement}. "
                "Change that setting, or set train.blends = 0."
            )


def _validate_stage_changes(spec: ModelSpec) -> None:
    stages = spec.model_copy(update={"changes": ()}).get_stages()
    hyperparameters = {stage.position: stage.hyperparameters for stage in stages}
    for change in spec.stage_changes:
        if change.hyperparameter not in hyperparameters.get(change.stage, ""):
            listing = ", ".join(
                f"{position} ({' '.join(letters)})" for position, letters in hyperparameters.items()
            )
            raise UserError(
                f"Setting model.changes: {spec.backbone} cannot have {change}. Its stages, with "
                f"what can change in each, are {listing}."
            )
        if not change.is_in_range:
            raise UserError(
                f"Setting model.changes: {change} is out of range. {VALID_RANGES_MESSAGE}"
            )
