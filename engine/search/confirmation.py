"""Retrains a search's architecture and the base architecture equally, with several seeds."""

from engine.search.decisions import Decision, RoundOpened, SearchEnded, create_proposal
from engine.search.single_model import SingleModelStrategy
from engine.search.strategy import ComparisonPair, RoundFailedError
from engine.search.tree import SearchTree


class ConfirmationStrategy(SingleModelStrategy):
    """Trains all seeds in one round, which has no winner."""

    @classmethod
    def get_comparison_pairs(cls, tree: SearchTree) -> list[ComparisonPair]:
        """Return one pair per seed."""
        candidates = tree.candidates.values()
        controls = {candidate.seed: candidate for candidate in candidates if candidate.is_control}
        return [
            ComparisonPair(candidate, controls[candidate.seed])
            for candidate in candidates
            if not candidate.is_control
        ]

    def get_next_decision(self, tree: SearchTree) -> Decision | None:
        if tree.end_reason or any(candidate.is_unfinished for candidate in tree.open_candidates):
            return None
        if not tree.rounds:
            return self._plan_seed_round()
        for candidate in tree.open_candidates:
            if candidate.state == "failed":
                raise RoundFailedError(f"{candidate.label} failed: {candidate.error}")
        return SearchEnded(reason="every seed is trained")

    def _plan_seed_round(self) -> RoundOpened:
        confirmation = self.settings.confirms
        assert confirmation
        modified_spec = self.base_spec.with_confirmed_architecture(confirmation)
        # The search selected the architecture with train.seed, so that seed would bias the result.
        first_seed = self.settings.train.seed + 1
        proposals = []
        for seed in range(first_seed, first_seed + confirmation.seeds):
            proposals += [
                create_proposal(f"s{seed}-found", None, modified_spec, seed=seed),
                create_proposal(
                    f"s{seed}-control", None, self.base_spec, seed=seed, is_control=True
                ),
            ]
        return RoundOpened(train_settings=self.settings.train, proposals=tuple(proposals))
