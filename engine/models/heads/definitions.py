"""The torch-free definition of each `model.head`. No other module tests a head's name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from engine.common.errors import UserError
from engine.models.heads import costs
from engine.models.heads.costs import HeadCost
from engine.settings.schema import HeadName, ModelSettings, Settings, ViewName


class HeadDefinition(ABC):
    """The properties of a head that code outside its network and objective depends on."""

    name: ClassVar[HeadName]
    requires_labels: ClassVar[bool] = True
    """If false, the head trains on unlabelled images and cannot predict a label."""
    freezes_backbone: ClassVar[bool] = False
    supports_cuda_graph: ClassVar[bool] = True
    """Whether every training step has the same shapes, and reads no tensor on the host."""
    supports_search: ClassVar[bool] = False
    """Whether the head can be used with a search strategy or a teacher."""
    supports_label_smoothing: ClassVar[bool] = True
    """If false, the head's loss ignores `train.label_smoothing`."""
    extends_pretrained_head: ClassVar[bool] = False
    """Whether the head keeps the classifier of the export in `model.pretrained`."""
    required_view: ClassVar[ViewName | None] = None
    """None if `model.view`, or else the pretrained export, selects the view."""
    combines_fixations: ClassVar[bool] = True
    """Whether the fixations view gives the head `model.fixations` glimpses of an image, or one."""
    output_names: ClassVar[tuple[str, ...]] = ("logits", "embeddings")
    """The ONNX outputs that the head can have. The first is always exported."""
    summary_template: ClassVar[str | None] = None

    @abstractmethod
    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        """Return the cost of the layers after the backbone, for one image."""

    def validate_settings(self, model_settings: ModelSettings, *, is_search: bool) -> None:
        """Raise `UserError` if this head cannot be used in a search, or with `model.teacher`."""
        if (is_search or model_settings.teacher) and not self.supports_search:
            raise UserError(
                f'model.head = "{self.name}" is for `labtui train`, with no teacher. A search or a '
                'student needs "cosface" or "classifier", and can start from any export.'
            )

    def validate_pretrained_head(self, pretrained_head: HeadName | None) -> None:  # noqa: B027
        """Raise `UserError` if this head cannot extend `pretrained_head`. None means no export."""

    def validate_pretrained_labels(
        self, pretrained_labels: Sequence[str], labels: Sequence[str]
    ) -> None:
        """Raise `UserError` if this head keeps a classifier that was trained on other labels."""
        if self.extends_pretrained_head and list(pretrained_labels) != list(labels):
            raise UserError(
                "The export in model.pretrained names other people than these photos have. "
                f'model.head = "{self.name}" needs one that was trained on the same people.'
            )

    def select_output_names(self, include_embeddings: bool) -> list[str]:
        """Return the names of the ONNX outputs to export."""
        return list(self.output_names if include_embeddings else self.output_names[:1])

    def format_summary(self, view: ViewName, fixation_count: int) -> str | None:
        """Return the report's sentence on this head, or None if it needs no explanation."""
        if self.summary_template is None:
            return None
        view_text = "the whole photo" if view == "whole" else f"{fixation_count} fixations"
        return self.summary_template.format(view=view_text)


class _ClassifierHead(HeadDefinition):
    name: ClassVar[HeadName] = "classifier"
    supports_search = True
    required_view = "whole"

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        return costs.compute_mlp_cost(feature_count, class_count)


class _CosFaceHead(_ClassifierHead):
    name = "cosface"
    supports_label_smoothing = False

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        weight_count = feature_count * class_count
        return HeadCost(weight_count + 2 * feature_count, weight_count)


class _LinearHead(HeadDefinition):
    name = "linear"
    freezes_backbone = True
    summary_template = (
        "Only a linear layer was trained, on the frozen backbone's features of {view}."
    )

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        return costs.compute_mlp_cost(fixation_count * feature_count, class_count)


class _TransformerHead(HeadDefinition):
    name: ClassVar[HeadName] = "transformer"
    supports_cuda_graph = False
    required_view = "fixations"
    summary_template = "A transformer reads {view}, which are the same for every photo."

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        return costs.sum_costs(
            costs.compute_mlp_cost(feature_count, costs.TOKEN_SIZE, call_count=fixation_count),
            costs.compute_transformer_cost(fixation_count),
            costs.compute_mlp_cost(costs.TOKEN_SIZE, class_count),
        )


class _SaccadeHead(_TransformerHead):
    name = "saccades"
    freezes_backbone = True
    extends_pretrained_head = True
    summary_template = (
        "A frozen transformer reads {view}, of which a DQN chooses all but the first."
    )

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        policy_cost = costs.compute_mlp_cost(
            costs.compute_state_size(feature_count, fixation_count),
            costs.POLICY_HIDDEN_SIZE,
            2 * costs.POSITION_COUNT,
            call_count=fixation_count - 1,
        )
        transformer_cost = super().compute_cost(feature_count, fixation_count, class_count)
        return costs.sum_costs(transformer_cost, policy_cost)

    def validate_pretrained_head(self, pretrained_head: HeadName | None) -> None:
        if pretrained_head not in (_TransformerHead.name, self.name):
            raise UserError(
                "Saccades are learned for a trained transformer. Train one with model.head = "
                '"transformer", export it, and set model.pretrained to that export.'
            )


class _ContrastiveHead(HeadDefinition):
    name = "contrastive"
    requires_labels = False
    combines_fixations = False
    output_names = ("embeddings",)

    def compute_cost(self, feature_count: int, fixation_count: int, class_count: int) -> HeadCost:
        return costs.compute_mlp_cost(
            feature_count, costs.PROJECTION_HIDDEN_SIZE, costs.PROJECTION_OUTPUT_SIZE
        )


HEADS: dict[HeadName, HeadDefinition] = {
    head.name: head
    for head in (
        _ClassifierHead(),
        _CosFaceHead(),
        _LinearHead(),
        _TransformerHead(),
        _SaccadeHead(),
        _ContrastiveHead(),
    )
}


def get_unlabelled_path(settings: Settings) -> Path | None:
    """Return the source of unlabelled training images, or None if the head needs labels."""
    if HEADS[settings.effective_head].requires_labels:
        return None
    return settings.data.unlabelled or settings.data.path
