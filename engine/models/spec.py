"""An architecture as data, which lists its blocks and computes its cost without torch."""

import functools
from dataclasses import replace
from typing import Self

from engine.common.records import Record
from engine.models.backbones import BACKBONES, small_cnn
from engine.models.block_id import DEPTH_STEM_ID, STEM_ID, BlockId
from engine.models.block_plan import BlockPlan
from engine.models.heads.costs import CROP_FRACTIONS, GLIMPSE_SIZE, HeadCost
from engine.models.heads.definitions import HEADS, HeadDefinition
from engine.models.stages import StageChange, StagePlan, apply_changes, group_stages
from engine.settings.schema import (
    BackboneName,
    ConfirmationSettings,
    HeadName,
    InputName,
    ReplicaKind,
    Settings,
    ViewName,
)


class ModelSpec(Record):
    """Its field names are stored in journals and model cards."""

    backbone: BackboneName = "mobilenet_v2"
    input: InputName
    width: float
    resolution: float = 1
    size: int
    classes: int
    replicas: tuple[int, ...] = ()
    """Positions of original blocks, in the order in which they were replicated."""
    replica: ReplicaKind = "identity"
    changes: tuple[str, ...] = ()
    """The string forms of `stage_changes`, oldest first."""
    head: HeadName = "classifier"
    view: ViewName = "whole"
    fixations: int = 5

    @classmethod
    def from_settings(cls, settings: Settings, class_count: int) -> Self:
        """Return the spec of the base model."""
        model = settings.model
        return cls(
            **model.model_dump(include=cls.model_fields.keys() - {"head", "view"}),
            head=settings.effective_head,
            view=HEADS[settings.effective_head].required_view or model.view or "whole",
            size=settings.data.size,
            classes=class_count,
            replica=settings.search.replica,
        )

    def with_replica(self, position: int) -> Self:
        return self.model_copy(update={"replicas": (*self.replicas, position)})

    def with_confirmed_architecture(self, confirmation: ConfirmationSettings) -> Self:
        """Return the copy of this base spec that `confirmation` tests."""
        update = confirmation.model_dump(
            include={"replicas", "changes", "resolution"}, exclude_none=True
        )
        return self.model_copy(update=update)

    def with_change(self, change: StageChange) -> Self:
        """Return a copy with `change`. A change to the backbone's own value is not recorded."""
        other_changes = tuple(
            text
            for text, existing_change in zip(self.changes, self.stage_changes, strict=True)
            if existing_change.target != change.target
        )
        reverted_spec = self.model_copy(update={"changes": other_changes})
        changed_spec = self.model_copy(update={"changes": (*other_changes, str(change))})
        if changed_spec.get_blocks() == reverted_spec.get_blocks():
            return reverted_spec
        return changed_spec

    @property
    def stage_changes(self) -> tuple[StageChange, ...]:
        return tuple(map(StageChange.from_string, self.changes))

    @property
    def head_definition(self) -> HeadDefinition:
        return HEADS[self.head]

    @property
    def config(self) -> str:
        """The replicas and changes for display, as in `[3,8,7k5]`."""
        return self.format_relative_config((), self.resolution)

    def format_relative_config(self, base_changes: tuple[str, ...], base_resolution: float) -> str:
        """Format `config` without `base_changes`. Prefix a reverted base change with a minus.

        A resolution other than `base_resolution` is written as the input's side, as in `96px`.
        """
        targets = {change.target for change in self.stage_changes}
        reverted_changes = [
            f"-{text}"
            for text in base_changes
            if StageChange.from_string(text).target not in targets
        ]
        new_changes = [text for text in self.changes if text not in base_changes]
        items = [*map(str, self.replicas), *reverted_changes, *new_changes]
        if self.resolution != base_resolution:
            items.append(f"{self.input_size}px")
        return f"[{','.join(items)}]"

    @property
    def channel_count(self) -> int:
        """The number of image channels that the network reads."""
        return 3 if self.input == "rgb" else 4

    @property
    def input_size(self) -> int:
        """The side length of the stem's input."""
        return GLIMPSE_SIZE if self.view == "fixations" else round(self.size * self.resolution)

    @property
    def crop_count(self) -> int:
        """The number of stem channels for each image channel."""
        return len(CROP_FRACTIONS) if self.view == "fixations" else 1

    @property
    def fixation_count(self) -> int:
        """The number of backbone passes for one image."""
        if self.view == "fixations" and self.head_definition.combines_fixations:
            return self.fixations
        return 1

    def get_replicable_positions(self) -> list[int]:
        """Return the positions of the original blocks that can be followed by a replica."""
        return [
            block.id.position
            for block in self._get_unreplicated_blocks()
            if block.id.kind == "original"
            and block.preserves_shape
            and (block.is_residual or block.stage != block.id.position)
        ]

    @property
    def has_all_originals(self) -> bool:
        """False if a stage change has removed a block that has replicas."""
        return not self.replicas or set(self.replicas) <= set(self.get_replicable_positions())

    def get_stages(self) -> list[StagePlan]:
        return group_stages(self._get_unreplicated_blocks())

    @functools.lru_cache(maxsize=4096)  # noqa: B019 (the cache keeps only small values alive)
    def get_blocks(self) -> tuple[BlockPlan, ...]:
        """Return the blocks in execution order.

        A depth stem comes first, and its output is added to the colour stem's.
        """
        unreplicated_blocks = self._get_unreplicated_blocks()
        blocks = []
        if self.input == "rgb+d":
            stem = unreplicated_blocks[0]
            depth_convs = stem.resize_channels(self.crop_count, stem.out_channels).convs
            blocks.append(BlockPlan(DEPTH_STEM_ID, depth_convs))
        for block in unreplicated_blocks:
            blocks.append(block)
            if block.id.kind == "original":
                blocks += self._create_replicas(block)
        return tuple(blocks)

    @property
    def flat_head(self) -> small_cnn.FlatHeadPlan | None:
        """The layers that replace global average pooling in `small_cnn`."""
        if self.backbone != "small_cnn":
            return None
        return small_cnn.FlatHeadPlan.from_blocks(self.get_blocks(), self.input_size)

    @property
    def feature_count(self) -> int:
        """The length of the backbone's output vector."""
        return small_cnn.FEATURE_COUNT if self.flat_head else self.get_blocks()[-1].out_channels

    @property
    def parameter_count(self) -> int:
        backbone_parts = (*self.get_blocks(), self.flat_head)
        backbone_count = sum(part.parameter_count for part in backbone_parts if part)
        return backbone_count + self._compute_head_cost().parameter_count

    @property
    def mult_add_count(self) -> int:
        """The Mult-Adds of the convolutions and linear layers, for one image."""
        backbone_count = self.flat_head.mult_add_count if self.flat_head else 0
        size = self.input_size
        for block in self.get_blocks():
            if block.id == STEM_ID:  # it reads the image, not the depth stem's output
                size = self.input_size
            block_mult_adds, size = block.compute_mult_adds_and_size(size)
            backbone_count += block_mult_adds
        return self.fixation_count * backbone_count + self._compute_head_cost().mult_add_count

    def _compute_head_cost(self) -> HeadCost:
        return self.head_definition.compute_cost(
            self.feature_count, self.fixation_count, self.classes
        )

    def _create_replicas(self, original: BlockPlan) -> list[BlockPlan]:
        position = original.id.position
        replicas = []
        for ordinal in range(1, self.replicas.count(position) + 1):
            replica = original.create_successor_block(
                BlockId(position, "replica", ordinal), starts_as_identity=self.replica != "random"
            )
            replicas.append(replace(replica, is_tied=self.replica == "tied"))
        return replicas

    @functools.lru_cache(maxsize=256)  # noqa: B019 (the forecast calls this twice a second)
    def _get_unreplicated_blocks(self) -> tuple[BlockPlan, ...]:
        blocks = BACKBONES[self.backbone].create_blocks(self.width)
        stem_channels = self.crop_count * (4 if self.input == "rgbd" else 3)
        return tuple(apply_changes(blocks, self.stage_changes, stem_channels))
