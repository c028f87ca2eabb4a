"""The search space of LayerNAS. Each of its layers is one stage of the backbone."""

from collections.abc import Hashable

from engine.models.spec import ModelSpec
from engine.models.stages import (
    BLOCK_COUNT,
    CHANNEL_COUNT,
    EXPANSION_RATIO,
    KERNEL_SIZE,
    KERNEL_SIZES,
    MAX_BLOCK_COUNT,
    StageChange,
)

_EXPANSION_RATIOS = 3, 4, 6
_MIN_CHANNEL_COUNT = 4


class LayerSearchSpace:
    def __init__(self, base_spec: ModelSpec) -> None:
        self._stages = base_spec.get_stages()

    @property
    def layer_indices(self) -> range:
        return range(len(self._stages))

    def get_architecture_key(self, spec: ModelSpec) -> Hashable:
        """Return a key that is equal for equal architectures, whichever changes produced them."""
        return spec.get_blocks()

    def list_variants(self, spec: ModelSpec, layer_index: int) -> list[ModelSpec]:
        """Return the architectures that differ from `spec` in one hyperparameter of the layer."""
        variants = {}
        for change in self._list_changes(layer_index):
            variant = spec.with_change(change)
            if variant.has_all_originals:
                variants[self.get_architecture_key(variant)] = variant
        variants.pop(self.get_architecture_key(spec), None)
        return list(variants.values())

    def _list_changes(self, layer_index: int) -> list[StageChange]:
        """Return every choice for a layer. Counts are within one step of the base model's."""
        stage = self._stages[layer_index]
        block_count = len(stage.blocks)
        choices = {
            BLOCK_COUNT: range(max(1, block_count - 1), min(MAX_BLOCK_COUNT, block_count + 1) + 1),
            KERNEL_SIZE: KERNEL_SIZES,
            EXPANSION_RATIO: _EXPANSION_RATIOS,
            CHANNEL_COUNT: [
                max(_MIN_CHANNEL_COUNT, stage.channel_count + step_count * stage.channel_step)
                for step_count in (-1, 0, 1)
            ],
        }
        return [
            StageChange(stage.position, hyperparameter, value)
            for hyperparameter in stage.hyperparameters
            for value in choices[hyperparameter]
        ]
