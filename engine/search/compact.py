"""Searches downwards: each round makes the last winner faster, and distils it into the result."""

from collections.abc import Hashable

from engine.common.errors import UserError
from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.compact_space import iterate_reduced_specs, list_reduction_kinds
from engine.search.decisions import LatencyRequest, RoundOpened, SearchEnded, create_proposal
from engine.search.description import SearchDescription
from engine.search.strategy import RoundForecast, Strategy
from engine.search.tree import SearchTree

# Three rounds halve the latency.
_LATENCY_FACTOR = 0.79
# A smaller saving in both Mult-Adds and parameters would miss the target, so it is not measured.
_MAX_COST_FACTOR = 0.87
# One round below the noise limit can be chance, and the next round can recover from it.
_MAX_INACCURATE_ROUND_COUNT = 2
_STOPPING_STANDARD_ERROR_COUNT = 2


class CompactStrategy(Strategy):
    """All children of a round meet one latency target, so that accuracy alone can rank them."""

    SUMMARY = "Each round makes the last winner faster, with fewer blocks, channels or pixels."

    @classmethod
    def describe_search(cls) -> SearchDescription:
        return SearchDescription(summary=cls.SUMMARY)

    def forecast_rounds(self, round_number: int) -> RoundForecast:
        search = self.settings.search
        control_count = int(search.control)
        return RoundForecast(
            min_round_count=int(round_number == 0),
            max_round_count=max(0, search.max_rounds - round_number),
            candidate_count=len(list_reduction_kinds(self.base_spec)) + control_count,
            control_count=control_count,
            epoch_count=search.epochs,
        )

    def plan_first_round(self) -> RoundOpened:
        if self.base_spec.flat_head:
            raise UserError(
                f'search.strategy = "compact" cannot reduce {self.base_spec.backbone}, whose head '
                "depends on its resolution. Choose another model.backbone."
            )
        return super().plan_first_round()

    def plan_next_round(self, tree: SearchTree) -> RoundOpened | LatencyRequest | SearchEnded:
        parent = tree.rounds[-1].winner
        assert parent
        if parent.latency_ms is None:
            return self._request_latencies([])
        end_reason = None if tree.extension_count else self._get_end_reason(tree)
        if end_reason:
            return self._end_search(tree, end_reason)
        target_ms = _LATENCY_FACTOR * parent.latency_ms
        kinds_by_spec = _find_child_specs(parent.spec, target_ms, tree)
        unmeasured_specs = [spec for spec in kinds_by_spec if spec not in tree.latencies_ms]
        if unmeasured_specs:
            return self._request_latencies(unmeasured_specs)
        if not kinds_by_spec:
            return self._end_search(tree, "no reduction cuts the last winner's latency by a fifth")
        is_trained = parent.epoch_count > 0  # with train.epochs = 0, the classifier is random
        children = [
            create_proposal(
                f"r{len(tree.rounds)}-{kind}", parent.id, spec, distils_parent=is_trained
            )
            for spec, kind in kinds_by_spec.items()
        ]
        return RoundOpened(
            train_settings=self.candidate_train_settings,
            proposals=(*children, *self.propose_controls(tree)),
        )

    def _request_latencies(self, specs: list[ModelSpec]) -> LatencyRequest:
        return LatencyRequest(
            specs=tuple(specs), max_latency_ms=self.settings.search.max_latency_ms
        )

    def _get_end_reason(self, tree: SearchTree) -> str | None:
        round_number = tree.rounds[-1].number
        if round_number >= self.settings.search.max_rounds:
            return f"round {round_number} was the last allowed by search.max_rounds"
        # Round 0 does not count: any control may exceed the base model, as it trains longer.
        if round_number >= _MAX_INACCURATE_ROUND_COUNT and all(
            item.winner and _is_below_noise_limit(item.winner, tree)
            for item in tree.rounds[-_MAX_INACCURATE_ROUND_COUNT:]
        ):
            return (
                f"the winners of {_MAX_INACCURATE_ROUND_COUNT} rounds in succession were less "
                "accurate than the best model by more than two standard errors"
            )
        return None

    def _end_search(self, tree: SearchTree, reason: str) -> SearchEnded:
        if tree.best and tree.best.exceeds_max_latency:
            max_latency_ms = self.settings.search.max_latency_ms
            reason += f", and no model meets search.max_latency_ms = {max_latency_ms:g}"
        return SearchEnded(reason=reason)


def _find_child_specs(
    parent_spec: ModelSpec, target_ms: float, tree: SearchTree
) -> dict[ModelSpec, str]:
    """Return the first kind that gives each architecture, in whichever order of its changes."""
    children: dict[Hashable, tuple[ModelSpec, str]] = {}
    for kind in list_reduction_kinds(parent_spec):
        if spec := _find_child_spec(parent_spec, kind, target_ms, tree):
            children.setdefault((frozenset(spec.changes), spec.resolution), (spec, kind))
    return dict(children.values())


def _find_child_spec(
    parent_spec: ModelSpec, kind: str, target_ms: float, tree: SearchTree
) -> ModelSpec | None:
    """Return the largest reduction that is unmeasured or meets `target_ms`, if there is one."""
    specs = (
        spec
        for spec in iterate_reduced_specs(parent_spec, kind)
        if spec.mult_add_count <= _MAX_COST_FACTOR * parent_spec.mult_add_count
        or spec.parameter_count <= _MAX_COST_FACTOR * parent_spec.parameter_count
    )
    return next((spec for spec in specs if tree.latencies_ms.get(spec, 0) <= target_ms), None)


def _is_below_noise_limit(model: Candidate, tree: SearchTree) -> bool:
    """A model above `search.max_latency_ms` is not, since the search must continue from it."""
    min_accuracy = tree.compute_min_accuracy(_STOPPING_STANDARD_ERROR_COUNT)
    return not model.exceeds_max_latency and model.best_epoch.val_accuracy < min_accuracy
