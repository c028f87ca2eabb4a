"""The state of a search: its rounds, their candidates, and the models that stand out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.decisions import (
    CandidateProposal,
    CandidatesPruned,
    Decision,
    LatenciesMeasured,
    RoundOpened,
    RoundWon,
    SearchEnded,
)


@dataclass
class SearchRound:
    number: int
    candidates: list[Candidate]
    winner: Candidate | None = None

    @property
    def control(self) -> Candidate | None:
        """The round's control, if it has completed its training."""
        controls = (candidate for candidate in self.candidates if candidate.is_control)
        return next((control for control in controls if control.state == "done"), None)


@dataclass
class SearchTree:
    rounds: list[SearchRound] = field(default_factory=list)
    candidates: dict[str, Candidate] = field(default_factory=dict)
    end_reason: str | None = None
    extension_count: int = 0
    final_round_number: int | None = None
    """The round with which the latest extension ends. None if the search was never extended."""
    val_image_count: int = 1
    latencies_ms: dict[ModelSpec, float] = field(default_factory=dict)
    """Empty unless the strategy ranks by latency."""
    _max_latency_ms: float | None = None
    _stopped_candidates: list[Candidate] = field(default_factory=list)
    """The candidates that were unfinished when the search ended."""
    _parents: list[Candidate] = field(default_factory=list)
    _closed_pareto_front: list[Candidate] = field(default_factory=list)
    """The Pareto front of the rounds that have a winner."""

    def apply_decision(self, decision: Decision) -> None:
        match decision:
            case RoundOpened():
                added = [self._create_candidate(item, decision) for item in decision.proposals]
                self.rounds.append(SearchRound(len(self.rounds), added))
                self.candidates |= {candidate.id: candidate for candidate in added}
                self._record_latencies(added)
            case LatenciesMeasured():
                self.latencies_ms |= decision.latencies_ms
                self._max_latency_ms = decision.max_latency_ms
                self._record_latencies([self.base])
            case CandidatesPruned():
                for candidate in self.open_candidates:
                    candidate.apply_pruning(is_pruned=candidate.id in decision.pruned_ids)
            case RoundWon():
                self._closed_pareto_front = self.pareto_front
                self._parents = [self.candidates[parent_id] for parent_id in decision.parent_ids]
                self.rounds[-1].winner = self.candidates[decision.winner_id]
            case SearchEnded():
                self.end_reason = decision.reason
                self._parents = []
                self._stopped_candidates = [
                    candidate for candidate in self.open_candidates if candidate.is_unfinished
                ]
                for candidate in self._stopped_candidates:
                    candidate.mark_pruned()

    def apply_extension(self, round_count: int) -> None:
        """Reopen an ended search until `round_count` more rounds after round 0 have a winner.

        Only the retained candidates still have checkpoints. A stopped candidate therefore restarts,
        from its nearest retained ancestor.
        """
        retained = set(self.retained_candidates)
        for candidate in _filter_done(self.candidates.values()):
            if candidate not in retained:
                candidate.record_weights_deletion()
        for candidate in self.open_candidates:
            if candidate not in retained:
                ancestors = (item for item in self.get_lineage(candidate) if item in retained)
                candidate.restart_from_parent(next((item.id for item in ancestors), None))
        for candidate in self._stopped_candidates:
            candidate.requeue_after_stop()
        last_won_round = self.last_won_round
        self.final_round_number = (last_won_round.number if last_won_round else 0) + round_count
        self.extension_count += 1
        self.end_reason = None
        self.reset_errors()

    def count_extension_rounds(self) -> int | None:
        """Return how many rounds of an extension are yet to open, or None without an extension."""
        if self.final_round_number is None:
            return None
        return self.final_round_number + 1 - len(self.rounds)

    def reset_errors(self) -> None:
        """Restore all retries, and requeue the failed candidates of the open round."""
        requeued = [] if self.end_reason else self.open_candidates
        for candidate in self.candidates.values():
            candidate.reset_errors(requeue=candidate in requeued)

    @property
    def base(self) -> Candidate:
        return self.rounds[0].candidates[0]

    @property
    def open_candidates(self) -> list[Candidate]:
        """The candidates of the last round, unless that has a winner."""
        return self.rounds[-1].candidates if self.rounds and not self.rounds[-1].winner else []

    @property
    def pareto_front(self) -> list[Candidate]:
        """The trained models more accurate than any of as low a cost, cheapest first."""
        models = sorted(
            [*self._closed_pareto_front, *_filter_done(self.open_candidates)],
            key=lambda model: (model.cost, -model.best_epoch.val_accuracy, model.params),
        )
        pareto_front = models[:1]
        for model in models:
            if model.best_epoch.val_accuracy > pareto_front[-1].best_epoch.val_accuracy:
                pareto_front.append(model)
        return pareto_front

    @property
    def retained_candidates(self) -> list[Candidate]:
        """The models whose weights are kept: winners, controls, Pareto front and future parents."""
        models = [
            model
            for search_round in self.rounds
            if search_round.winner
            for model in (search_round.winner, search_round.control)
            if model
        ]
        models += self._closed_pareto_front + self._parents + _filter_done(self.open_candidates)
        return list(dict.fromkeys(models))

    @property
    def best(self) -> Candidate | None:
        """The best retained model. An untrained one counts only if there is no other."""
        models = self.retained_candidates
        return select_best_candidate([model for model in models if model.epoch_count] or models)

    @property
    def result(self) -> Candidate | None:
        """The best model. None in a confirmation, where the best of several seeds means nothing."""
        best = self.best
        return best if best and not best.seed else None

    @property
    def last_won_round(self) -> SearchRound | None:
        return next((item for item in reversed(self.rounds) if item.winner), None)

    @property
    def cheapest_within_noise(self) -> Candidate | None:
        """The cheapest trained model that is within noise of the best."""
        min_accuracy = self.compute_min_accuracy(standard_error_count=1)
        return min(
            (
                model
                for model in self.retained_candidates
                if model.epoch_count and model.best_epoch.val_accuracy >= min_accuracy
            ),
            key=lambda model: (model.cost, model.params, -model.best_epoch.val_accuracy),
            default=None,
        )

    @property
    def selected_candidate(self) -> Candidate | None:
        """The model that is compared with a control and confirmed. It differs from the base.

        It is the best model, or in a search by latency the fastest within noise of that.
        If that has the base architecture, it is the last winner.
        """
        preferred = self.cheapest_within_noise if self.latencies_ms else self.best
        models = filter(None, (preferred, self._last_winner))
        return next((model for model in models if model.spec != self.base.spec), None)

    def compute_min_accuracy(self, standard_error_count: int) -> float:
        """Return the best model's validation accuracy minus that many standard errors."""
        best = self.best
        accuracy = best.best_epoch.val_accuracy if best else 0
        standard_error = math.sqrt(accuracy * (100 - accuracy) / self.val_image_count)
        return accuracy - standard_error_count * standard_error

    def get_lineage(self, model: Candidate) -> list[Candidate]:
        """Return `model`, its parent, and so on up to the base model."""
        lineage = [model]
        while parent_id := lineage[-1].parent_id:
            lineage.append(self.candidates[parent_id])
        return lineage

    def find_control(self, model: Candidate) -> Candidate | None:
        """Return the control that has been trained for as many rounds as `model`."""
        round_count = len(self.get_lineage(model)) - 1
        return self.rounds[round_count].control if round_count and not model.is_control else None

    def get_test_candidates(self) -> list[Candidate]:
        """Return the only models to score on the test split.

        These are the best, the selected model, the last winner, their controls, the base, and a
        confirmation's seeds.
        """
        best = self.best
        last_winner = self._last_winner
        models = [best]
        if last_winner:
            models += [last_winner, self.find_control(last_winner), self.rounds[0].winner]
        for model in filter(None, (best, self.selected_candidate)):
            models += [model, self.find_control(model)]
        models += [candidate for candidate in self.retained_candidates if candidate.seed]
        return [model for model in dict.fromkeys(models) if model]

    @property
    def _last_winner(self) -> Candidate | None:
        search_round = self.last_won_round
        return search_round.winner if search_round else None

    def _record_latencies(self, candidates: list[Candidate]) -> None:
        for candidate in candidates if self.latencies_ms else ():
            candidate.record_latency(self.latencies_ms[candidate.spec], self._max_latency_ms)

    def _create_candidate(self, proposal: CandidateProposal, decision: RoundOpened) -> Candidate:
        train_settings = decision.train_settings
        if proposal.seed:
            train_settings = train_settings.model_copy(update={"seed": proposal.seed})
        # A confirmation has no base model, and its last proposal has the base architecture.
        base_spec = self.base.spec if self.rounds else decision.proposals[-1].spec
        return Candidate(
            **dict(proposal),
            round_number=len(self.rounds),
            train_settings=train_settings,
            segment=decision.segment,
            base_changes=self.base.spec.changes if self.rounds else (),
            base_resolution=base_spec.resolution,
            rung_epochs=(decision.rung_fraction or 0) * train_settings.epochs,
            is_rung_pending=bool(decision.rung_fraction) and not proposal.is_control,
        )


def select_best_candidate(candidates: Iterable[Candidate]) -> Candidate | None:
    """Return the most accurate on validation, of those within `search.max_latency_ms` if any is.

    Ties go to the cheaper, then to the earlier.
    """
    return max(
        _filter_done(candidates),
        key=lambda model: (
            not model.exceeds_max_latency,
            model.val_accuracy,
            -model.cost,
            -model.params,
        ),
        default=None,
    )


def _filter_done(candidates: Iterable[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if candidate.state == "done"]
