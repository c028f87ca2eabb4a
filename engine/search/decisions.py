"""The decisions that a strategy can return."""

from typing import Any

from engine.common.records import Record
from engine.models.spec import ModelSpec
from engine.settings.schema import TrainSettings
from engine.training.jobs import ScheduleSegment


class CandidateProposal(Record):
    id: str
    parent_id: str | None
    spec: ModelSpec
    is_control: bool = False
    params: int
    madds: int
    seed: int | None = None
    """Overrides the round's seed. Such a candidate is tested whatever its validation accuracy."""
    probe_specs: tuple[ModelSpec, ...] = ()
    """Larger architectures whose expansion scores are computed after its last epoch."""
    layer_index: int = -1
    """The layer in which LayerNAS changed its parent."""
    distils_parent: bool = False
    """Whether its parent is its teacher, unless `model.teacher` names one."""


class RoundOpened(Record):
    """All candidates of a round in one decision, so that a crash cannot leave a partial round."""

    train_settings: TrainSettings
    proposals: tuple[CandidateProposal, ...]
    rung_fraction: float | None = None
    """The length of the probes that decide pruning, as a fraction of training."""
    segment: ScheduleSegment | None = None


class CandidatesPruned(Record):
    """Of the candidates at the rung, `pruned_ids` stop and all others continue."""

    pruned_ids: tuple[str, ...]


class RoundWon(Record):
    winner_id: str
    parent_ids: tuple[str, ...] = ()
    """Other candidates whose weights a later round may start from."""


class SearchEnded(Record):
    reason: str


class LatencyRequest(Record):
    """Asks the controller to measure `specs` and the base model. Only its answer is journalled."""

    specs: tuple[ModelSpec, ...]
    max_latency_ms: float | None


class LatenciesMeasured(Record):
    latencies_ms: tuple[tuple[ModelSpec, float], ...]
    max_latency_ms: float | None
    """A slower model is the best only if all others are too."""


Decision = RoundOpened | CandidatesPruned | RoundWon | SearchEnded | LatenciesMeasured


def create_proposal(
    id: str, parent_id: str | None, spec: ModelSpec, **fields: Any
) -> CandidateProposal:
    """Return a proposal with the costs of `spec`, and any other `fields`."""
    return CandidateProposal(
        id=id,
        parent_id=parent_id,
        spec=spec,
        params=spec.parameter_count,
        madds=spec.mult_add_count,
        **fields,
    )
