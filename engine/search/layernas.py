"""LayerNAS: each round varies one layer of the best model of each cost bucket."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from engine.common.errors import UserError
from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.decisions import RoundOpened, SearchEnded, create_proposal
from engine.search.layernas_space import LayerSearchSpace
from engine.search.strategy import RoundForecast, Strategy
from engine.search.tree import SearchTree
from engine.settings.schema import Settings

# These three are tuned on NAS-Bench-Macro, at budgets other than the reported one.
_BUCKET_COUNT = 100
_MAX_PARENT_COUNT = 20
_MIN_CHILD_COUNT = 2
# For the forecast only.
_TYPICAL_CHILD_COUNT = 8


class _ChildModel(NamedTuple):
    parent_id: str
    spec: ModelSpec


class LayerNasStrategy(Strategy):
    SUMMARY = "Each round changes one stage of the best models, within a budget."

    def __init__(
        self, settings: Settings, base_spec: ModelSpec, space: LayerSearchSpace | None = None
    ) -> None:
        super().__init__(settings, base_spec)
        self._space = space or LayerSearchSpace(base_spec)

    def forecast_rounds(self, round_number: int) -> RoundForecast:
        search = self.settings.search
        typical_round_count = math.ceil((search.trials - 1) / _TYPICAL_CHILD_COUNT)
        control_count = int(search.control)
        return RoundForecast(
            min_round_count=max(0, typical_round_count - round_number),
            max_round_count=max(0, 2 * typical_round_count - round_number),
            candidate_count=min(_TYPICAL_CHILD_COUNT, search.trials) + control_count,
            control_count=control_count,
            epoch_count=search.epochs,
        )

    def plan_first_round(self) -> RoundOpened:
        spec = self._shrink_to_budget(self.base_spec, self._space.layer_indices)
        violation = self.get_budget_violation(spec)
        if violation:
            raise UserError(
                f"Even the cheapest model that LayerNAS can make has {violation}. Start a run with "
                "a higher budget, or a lower model.width or data.size."
            )
        return self._create_base_round(spec)

    def plan_next_round(self, tree: SearchTree) -> RoundOpened | SearchEnded:
        tried_keys = {
            self._space.get_architecture_key(candidate.spec)
            for candidate in tree.candidates.values()
        }
        remaining_trial_count = None  # an extension is limited by its round count instead
        if not tree.extension_count:
            remaining_trial_count = self.settings.search.trials - len(tried_keys)
            if remaining_trial_count <= 0:
                return SearchEnded(reason=f"it has tried all {len(tried_keys)} of search.trials")
        parents = self.select_parents(tree)
        layer_indices = list(self._space.layer_indices)
        next_index = tree.rounds[-1].candidates[0].layer_index + 1
        for layer_index in layer_indices[next_index:] + layer_indices[:next_index]:
            children = self._create_children(parents, layer_index, tried_keys)
            if children:
                return self._create_round(tree, layer_index, children[:remaining_trial_count])
        return SearchEnded(reason="no untried change to its best models fits the budget")

    def select_parents(self, tree: SearchTree) -> list[Candidate]:
        """Return the most accurate model of each cost bucket, most accurate first.

        A model equals its child with the default choice, so one table serves all layers.
        """
        models = [
            candidate
            for candidate in tree.candidates.values()
            if candidate.state == "done" and candidate.checkpoint_id and not candidate.is_control
        ]
        models.sort(key=lambda model: (-model.best_epoch.val_accuracy, model.madds, model.params))
        best_by_bucket: dict[int, Candidate] = {}
        for model in models:
            best_by_bucket.setdefault(self._get_bucket_index(model, tree.base), model)
        return list(best_by_bucket.values())[:_MAX_PARENT_COUNT]

    def _get_bucket_index(self, model: Candidate, base: Candidate) -> int:
        """Bucket by Mult-Adds, or by parameters if only parameters have a limit."""
        search = self.settings.search
        if search.max_params and not search.max_madds:
            return _BUCKET_COUNT * model.params // search.max_params
        return _BUCKET_COUNT * model.madds // (search.max_madds or base.madds)

    def _create_round(
        self, tree: SearchTree, layer_index: int, children: Sequence[_ChildModel]
    ) -> RoundOpened:
        id_prefix = f"r{len(tree.rounds)}-{layer_index}"
        proposals = [
            create_proposal(f"{id_prefix}.{number}", parent_id, spec, layer_index=layer_index)
            for number, (parent_id, spec) in enumerate(children, 1)
        ]
        return RoundOpened(
            train_settings=self.candidate_train_settings,
            proposals=(*proposals, *self.propose_controls(tree)),
        )

    def _create_children(
        self, parents: Sequence[Candidate], layer_index: int, tried_keys: set[Hashable]
    ) -> list[_ChildModel]:
        """Return untried variants within the budget, of as few of `parents` as give enough."""
        later_layer_indices = self._space.layer_indices[layer_index + 1 :]
        children: dict[Hashable, _ChildModel] = {}
        for parent in parents:
            for variant in self._space.list_variants(parent.spec, layer_index):
                spec = self._shrink_to_budget(variant, later_layer_indices)
                # A truncated label shows only its end, so the variant's change must stay last.
                spec = _move_changes_to_end(spec, variant.changes[-1:])
                key = self._space.get_architecture_key(spec)
                if key not in tried_keys and not self.get_budget_violation(spec):
                    children.setdefault(key, _ChildModel(parent.id, spec))
            if len(children) >= _MIN_CHILD_COUNT:
                break
        return list(children.values())

    def _shrink_to_budget(self, spec: ModelSpec, layer_indices: Sequence[int]) -> ModelSpec:
        """Shrink the layers in turn, last first, until `spec` fits the budget or cannot shrink."""
        previous_spec = None
        while spec is not previous_spec:
            previous_spec = spec
            for layer_index in reversed(layer_indices):
                if not self.get_budget_violation(spec):
                    return spec
                spec = self._shrink_layer(spec, layer_index)
        return spec

    def _shrink_layer(self, spec: ModelSpec, layer_index: int) -> ModelSpec:
        """Return the variant that saves the fewest Mult-Adds, or `spec` if none is cheaper."""
        cheaper_variants = (
            variant
            for variant in self._space.list_variants(spec, layer_index)
            if variant.mult_add_count < spec.mult_add_count
            and variant.parameter_count <= spec.parameter_count
        )
        return max(cheaper_variants, key=lambda variant: variant.mult_add_count, default=spec)


def _move_changes_to_end(spec: ModelSpec, last_changes: tuple[str, ...]) -> ModelSpec:
    changes = sorted(spec.changes, key=lambda change: change in last_changes)
    return spec.model_copy(update={"changes": tuple(changes)})
