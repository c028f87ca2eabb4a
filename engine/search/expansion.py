"""Self-expansion: one training schedule in segments, between which the network may grow."""

import math

from engine.common.errors import UserError
from engine.models.spec import ModelSpec
from engine.models.stages import BLOCK_COUNT, CHANNEL_COUNT, StageChange
from engine.search.candidate import Candidate
from engine.search.decisions import CandidateProposal, RoundOpened, SearchEnded, create_proposal
from engine.search.description import SearchDescription
from engine.search.strategy import RoundForecast, Strategy
from engine.search.tree import SearchTree
from engine.training.jobs import ScheduleSegment

_MAX_SEGMENT_COUNT = 200
_COST_PENALTY_WEIGHT = 0.5


class ExpansionStrategy(Strategy):
    """Each round trains one segment of the schedule."""

    SUMMARY = "One training, between whose rounds the network may grow."

    @classmethod
    def describe_search(cls) -> SearchDescription:
        return SearchDescription(
            summary=cls.SUMMARY,
            unmodified_text=(
                "The network has not grown: nothing within the budget raised its score enough."
            ),
        )

    def forecast_rounds(self, round_number: int) -> RoundForecast:
        round_count = self._segment_count - 1 - round_number
        control_count = int(self.settings.search.control)
        return RoundForecast(
            min_round_count=round_count,
            max_round_count=round_count,
            candidate_count=1 + control_count,
            control_count=control_count,
            epoch_count=self.settings.search.epochs,
        )

    def plan_first_round(self) -> RoundOpened:
        super().plan_first_round()  # validates the budget
        if not 2 <= self._segment_count <= _MAX_SEGMENT_COUNT:
            raise UserError(
                f"Expansion trains for train.epochs = {self.settings.train.epochs}, and may grow "
                f"after every search.epochs = {self.settings.search.epochs}. That must make 2 to "
                f"{_MAX_SEGMENT_COUNT} rounds, not {self._segment_count}."
            )
        segment = ScheduleSegment(first_epoch=0, total_epoch_count=self.settings.train.epochs)
        proposal = self._propose_candidate("base", None, self.base_spec, segment)
        return self._create_round(segment, [proposal])

    def plan_next_round(self, tree: SearchTree) -> RoundOpened | SearchEnded:
        round_number = len(tree.rounds)
        parent = tree.rounds[-1].winner
        assert parent
        segment = self._plan_segment(parent, tree.count_extension_rounds())
        if segment.first_epoch == segment.total_epoch_count:
            return SearchEnded(reason=f"all {segment.total_epoch_count} epochs are trained")
        grown_spec = self._select_grown_spec(parent)
        spec = grown_spec or parent.spec
        candidate_id = f"r{round_number}-{'grown' if grown_spec else 'same'}"
        proposals = [self._propose_candidate(candidate_id, parent.id, spec, segment)]
        # Until the network has grown, a control would duplicate the candidate.
        if spec != self.base_spec:
            proposals += self.propose_controls(tree)
        return self._create_round(segment, proposals)

    @property
    def _segment_count(self) -> int:
        return math.ceil(self.settings.train.epochs / self.settings.search.epochs)

    def _plan_segment(
        self, parent: Candidate, extension_round_count: int | None
    ) -> ScheduleSegment:
        """Return the segment after that of `parent`. An extension moves the schedule's end."""
        assert parent.segment
        first_epoch = parent.segment.first_epoch + parent.train_settings.epochs
        total_epoch_count = self.settings.train.epochs
        if extension_round_count is not None:
            total_epoch_count = first_epoch + extension_round_count * self.settings.search.epochs
        return ScheduleSegment(first_epoch=first_epoch, total_epoch_count=total_epoch_count)

    def _select_grown_spec(self, parent: Candidate) -> ModelSpec | None:
        """Return the probe with the best penalized ratio, if it exceeds `search.growth_ratio`."""
        ratios = {
            spec: ratio * _compute_cost_penalty(spec, parent)
            for spec, ratio in zip(parent.probe_specs, parent.score_ratios, strict=True)
        }
        eligible_specs = (
            spec for spec, ratio in ratios.items() if ratio > self.settings.search.growth_ratio
        )
        return max(eligible_specs, key=lambda spec: ratios[spec], default=None)

    def _propose_candidate(
        self, candidate_id: str, parent_id: str | None, spec: ModelSpec, segment: ScheduleSegment
    ) -> CandidateProposal:
        """Propose `spec`, with the probes to score when it ends unless its round is the last."""
        is_last_round = (
            segment.first_epoch + self.settings.search.epochs >= segment.total_epoch_count
        )
        grown_specs = [] if is_last_round else self._list_grown_specs(spec)
        probe_specs = tuple(grown for grown in grown_specs if not self.get_budget_violation(grown))
        return create_proposal(candidate_id, parent_id, spec, probe_specs=probe_specs)

    def _list_grown_specs(self, spec: ModelSpec) -> list[ModelSpec]:
        """Grow each stage by one block and, separately, by a quarter of its initial channels."""
        changes = []
        for stage, base_stage in zip(spec.get_stages(), self.base_spec.get_stages(), strict=True):
            changes.append(StageChange(stage.position, BLOCK_COUNT, len(stage.blocks) + 1))
            if CHANNEL_COUNT in stage.hyperparameters:
                channel_count = stage.channel_count + base_stage.channel_step
                changes.append(StageChange(stage.position, CHANNEL_COUNT, channel_count))
        return [spec.with_change(change) for change in changes if change.is_in_range]

    def _create_round(
        self, segment: ScheduleSegment, proposals: list[CandidateProposal]
    ) -> RoundOpened:
        remaining_epoch_count = segment.total_epoch_count - segment.first_epoch
        epoch_count = min(self.settings.search.epochs, remaining_epoch_count)
        train_settings = self.settings.train.model_copy(
            update={"epochs": epoch_count, "patience": 0}
        )
        return RoundOpened(
            train_settings=train_settings, proposals=tuple(proposals), segment=segment
        )


def _compute_cost_penalty(spec: ModelSpec, parent: Candidate) -> float:
    """Return a factor of at most 1 that falls as `spec` costs more than `parent`."""
    # A penalty on parameters alone would favour the first stage, where each costs the most time.
    cost_ratio = max(spec.parameter_count / parent.params, spec.mult_add_count / parent.madds)
    return math.exp(-_COST_PENALTY_WEIGHT * (cost_ratio - 1) ** 2)
