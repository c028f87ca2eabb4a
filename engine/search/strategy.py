"""The base class of all strategies: a base model in round 0, then one winner per round."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from engine.common.errors import UserError
from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.decisions import (
    CandidateProposal,
    Decision,
    LatencyRequest,
    RoundOpened,
    RoundWon,
    SearchEnded,
    create_proposal,
)
from engine.search.description import SearchDescription
from engine.search.pruning import decide_pruning
from engine.search.tree import SearchTree, select_best_candidate
from engine.settings.schema import Settings, TrainSettings


class RoundFailedError(Exception):
    """A round cannot be completed, because the candidates that it needs have failed."""


class RoundForecast(NamedTuple):
    """How many rounds may follow the current round, and the size of each."""

    min_round_count: int = 0
    max_round_count: int = 0
    candidate_count: int = 1
    """Per round, including the controls."""
    control_count: int = 0
    epoch_count: int = 0
    """Per candidate."""
    rung_fraction: float | None = None
    """The length of each candidate's probe, as a fraction of `epoch_count`. None is no pruning."""


class ComparisonPair(NamedTuple):
    """A modified architecture, and the base architecture after an equal amount of training."""

    modified: Candidate
    control: Candidate


class Strategy(ABC):
    """Decides what to train next.

    A decision depends only on the settings and the tree, never on devices, files, time or the
    order in which jobs finished. A resumed run has only the tree, so a strategy keeps no state.
    """

    SUMMARY: ClassVar[str]
    """One sentence on how the strategy works, for the new-search screen and the report."""

    def __init__(self, settings: Settings, base_spec: ModelSpec) -> None:
        self.settings = settings
        self.base_spec = base_spec

    @classmethod
    def describe_search(cls) -> SearchDescription:
        return SearchDescription(summary=cls.SUMMARY)

    @classmethod
    def get_comparison_pairs(cls, tree: SearchTree) -> list[ComparisonPair]:
        """Return the pairs whose test results show whether the modification helped.

        A search has at most one pair. The candidates may not have test results yet.
        """
        modified = tree.selected_candidate
        control = tree.find_control(modified) if modified else None
        return [ComparisonPair(modified, control)] if modified and control else []

    def resolve_defaults(self) -> dict[str, Any]:
        """Return the values of the `search` table that the strategy derives, and a run freezes."""
        return {}

    def count_survivors(self, contender_count: int) -> int:
        """Return how many of the `contender_count` candidates at a rung continue training."""
        max_count = self.settings.search.survivors
        return min(max_count, contender_count) if max_count else contender_count

    @abstractmethod
    def forecast_rounds(self, round_number: int) -> RoundForecast:
        """Estimate the number and size of the rounds after round `round_number`."""

    def get_next_decision(self, tree: SearchTree) -> Decision | LatencyRequest | None:
        """Return the next decision, or None while candidates train or once the search has ended.

        Raise `RoundFailedError` if no candidate can win the open round.
        """
        if tree.end_reason:
            return None
        non_controls = [candidate for candidate in tree.open_candidates if not candidate.is_control]
        pruning = decide_pruning(non_controls, self.count_survivors(len(non_controls)))
        if pruning:
            return pruning
        if any(candidate.is_unfinished for candidate in tree.open_candidates):
            return None
        if not tree.rounds:
            return self.plan_first_round()
        if tree.open_candidates:
            return self._select_winner(tree, non_controls)
        if tree.count_extension_rounds() == 0:
            return SearchEnded(
                reason=f"round {tree.final_round_number} was the last of its extension"
            )
        return self.plan_next_round(tree)

    def validate_extension(self, tree: SearchTree) -> None:
        """Raise `UserError` if `tree`, to which an extension was just applied, cannot continue."""
        if not self.describe_search().is_architecture_search:
            raise UserError("it is not an architecture search, and has no further rounds")
        if tree.rounds and not tree.open_candidates:
            decision = self.plan_next_round(tree)
            if isinstance(decision, SearchEnded):
                raise UserError(decision.reason)

    def plan_first_round(self) -> RoundOpened:
        """Return round 0. Raise `UserError` if the strategy cannot start with these settings."""
        violation = self.get_budget_violation(self.base_spec)
        if violation:
            raise UserError(
                f"The base model has {violation}. Start a run with a higher budget, or a lower "
                "model.width or data.size. "
                '`labtui run` with the strategy "layernas" cuts a model down to fit.'
            )
        return self._create_base_round(self.base_spec)

    @abstractmethod
    def plan_next_round(self, tree: SearchTree) -> RoundOpened | LatencyRequest | SearchEnded:
        """Return the next round or the end of the search. The last round has a winner.

        If `tree.extension_count` is positive, end only if there is no candidate to propose.
        """

    def select_parents(self, tree: SearchTree) -> list[Candidate]:
        """Return the candidates whose weights later rounds need, besides winners and controls."""
        return []

    def get_budget_violation(self, spec: ModelSpec) -> str | None:
        """Describe the cost of `spec` that exceeds its limit, or return None if `spec` fits."""
        max_madds = self.settings.search.max_madds
        if max_madds and spec.mult_add_count > max_madds:
            return f"{spec.mult_add_count:,} Mult-Adds, above search.max_madds = {max_madds:,}"
        max_params = self.settings.search.max_params
        if max_params and spec.parameter_count > max_params:
            return f"{spec.parameter_count:,} parameters, above search.max_params = {max_params:,}"
        return None

    @property
    def candidate_train_settings(self) -> TrainSettings:
        """The training settings of the rounds after round 0."""
        search = self.settings.search
        return self.settings.train.model_copy(update={"epochs": search.epochs, "lr": search.lr})

    def propose_controls(self, tree: SearchTree) -> list[CandidateProposal]:
        """Return the next round's control as a list of one, or an empty list if it has none.

        A control continues from the last round's model of the base architecture. After a control
        has failed there is no such model, so no later control could be trained equally long.
        """
        if not self.settings.search.control:
            return []
        last_round = tree.rounds[-1]
        for parent in (last_round.control, last_round.winner):
            if parent and parent.spec == tree.base.spec:
                control_id = f"r{last_round.number + 1}-control"
                return [create_proposal(control_id, parent.id, tree.base.spec, is_control=True)]
        return []

    def _create_base_round(self, spec: ModelSpec) -> RoundOpened:
        proposal = create_proposal("base", None, spec)
        return RoundOpened(train_settings=self.settings.train, proposals=(proposal,))

    def _select_winner(self, tree: SearchTree, non_controls: list[Candidate]) -> RoundWon:
        winner = select_best_candidate(non_controls)
        if winner is None:
            round_number = tree.rounds[-1].number
            subject = (
                f"every candidate of round {round_number}" if round_number else "the base model"
            )
            raise RoundFailedError(f"{subject} failed: {non_controls[0].error}")
        parent_ids = tuple(parent.id for parent in self.select_parents(tree))
        return RoundWon(winner_id=winner.id, parent_ids=parent_ids)
