"""Layer replication (Soongswang and Chantrapornchai, 2024), with a control in every round."""

from collections.abc import Iterable
from typing import Any

from engine.common.errors import UserError
from engine.models.block_id import BlockId
from engine.models.spec import ModelSpec
from engine.search.decisions import RoundOpened, SearchEnded, create_proposal
from engine.search.description import SearchDescription
from engine.search.stopping import apply_paired_loss_rule, apply_threshold_rule
from engine.search.strategy import RoundForecast, Strategy
from engine.search.tree import SearchTree
from engine.settings.schema import MAX_REPLICATION_ROUND_COUNT, SearchSettings

# The length of the probe by which candidates are ranked and pruned, as a fraction of search.epochs.
_RUNG_FRACTION = 0.25


def validate_replica_positions(
    spec: ModelSpec, positions: Iterable[int], setting_name: str
) -> None:
    """Raise a `UserError` that names `setting_name` if `spec` cannot replicate a position."""
    replicable_positions = spec.get_replicable_positions()
    for position in positions:
        if position not in replicable_positions:
            choices = ", ".join(map(str, replicable_positions)) or f"{spec.backbone} has none"
            raise UserError(
                f"Setting {setting_name}: position {position} cannot be replicated. Only blocks "
                f"whose output has the shape of their input can: {choices}."
            )


class ReplicationStrategy(Strategy):
    SUMMARY = "Each round adds one block to the last winner."

    @classmethod
    def describe_search(cls) -> SearchDescription:
        return SearchDescription(
            summary=cls.SUMMARY,
            uses_stage_changes=False,
            gain_cause="replication",
            paper_tables=("train", "search", "data", "model"),
        )

    @property
    def positions(self) -> tuple[int, ...]:
        """The positions of the blocks to replicate.

        The default of `search.positions` is for MobileNetV2. For any other architecture, the
        default is the first replicable block of each stage.
        """
        positions = self.settings.search.positions
        if positions != SearchSettings().positions:
            return positions
        replicable_positions = set(self.base_spec.get_replicable_positions())
        if self.base_spec.backbone == "mobilenet_v2" and set(positions) <= replicable_positions:
            return positions
        replicable_ids = set(map(BlockId, replicable_positions))
        positions_by_stage = (
            [block.id.position for block in stage.blocks if block.id in replicable_ids]
            for stage in self.base_spec.get_stages()
        )
        return tuple(map(min, filter(None, positions_by_stage)))

    def resolve_defaults(self) -> dict[str, Any]:
        return {"positions": self.positions}

    def forecast_rounds(self, round_number: int) -> RoundForecast:
        search = self.settings.search
        max_round_count = search.max_rounds - round_number
        control_count = int(search.control)
        return RoundForecast(
            min_round_count=min(max_round_count, max(0, search.min_rounds - round_number)),
            max_round_count=max_round_count,
            candidate_count=len(self.positions) + control_count,
            control_count=control_count,
            epoch_count=search.epochs,
            rung_fraction=self._rung_fraction,
        )

    def plan_first_round(self) -> RoundOpened:
        if not self.positions:
            raise UserError(
                f"{self.base_spec.backbone} has no block to replicate. "
                'Set search.strategy to "expansion", or choose another model.backbone.'
            )
        validate_replica_positions(self.base_spec, self.positions, "search.positions")
        return super().plan_first_round()

    def plan_next_round(self, tree: SearchTree) -> RoundOpened | SearchEnded:
        end_reason = None if tree.extension_count else self._get_end_reason(tree)
        if end_reason:
            return SearchEnded(reason=end_reason)
        parent = tree.rounds[-1].winner
        assert parent
        specs = {position: parent.spec.with_replica(position) for position in self.positions}
        proposals = [
            create_proposal(f"r{len(tree.rounds)}-{position}", parent.id, spec)
            for position, spec in specs.items()
            if not self.get_budget_violation(spec)
        ]
        if not proposals:
            return SearchEnded(reason="any further replica would exceed the budget")
        return RoundOpened(
            train_settings=self.candidate_train_settings,
            proposals=(*proposals, *self.propose_controls(tree)),
            rung_fraction=self._rung_fraction,
        )

    def validate_extension(self, tree: SearchTree) -> None:
        if (tree.final_round_number or 0) > MAX_REPLICATION_ROUND_COUNT:
            raise UserError(
                f"it would end with round {tree.final_round_number}, and replication allows "
                f"{MAX_REPLICATION_ROUND_COUNT} rounds"
            )
        super().validate_extension(tree)

    @property
    def _rung_fraction(self) -> float | None:
        return _RUNG_FRACTION if 0 < self.settings.search.survivors < len(self.positions) else None

    def _get_end_reason(self, tree: SearchTree) -> str | None:
        """Return why the last round ends the search, or None if another round may follow."""
        search = self.settings.search
        last_round = tree.rounds[-1]
        if last_round.number >= search.max_rounds:
            return f"round {last_round.number} was the last allowed by search.max_rounds"
        if last_round.number < search.min_rounds:
            return None
        if search.threshold is None:
            return apply_paired_loss_rule(tree)
        return apply_threshold_rule(tree, search.threshold)
