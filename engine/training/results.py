"""What a job reports: its progress, its checkpoints and its test score."""

from typing import Literal

from pydantic import Field

from engine.common.records import Record
from engine.training.metrics import EpochMetrics

KERNEL_NAMES = {"fused": "fused kernels", "torch": "PyTorch's kernels"}


class ExecutionMode(Record):
    """The implementation that ran a job's steps."""

    kernels: Literal["fused", "torch"]
    cuda_graph: bool


class JobProgress(Record):
    type: Literal["progress"] = "progress"
    step: int
    step_count: int
    history: tuple[EpochMetrics, ...]
    images_per_s: float | None
    mean_job_count: float = 1
    """The jobs on the device meanwhile. Its total throughput is `images_per_s` times this."""


class CheckpointSaved(Record):
    type: Literal["saved"] = "saved"
    file: str
    progress: JobProgress
    execution_mode: ExecutionMode
    all_reduce_seconds: float | None = None
    """The time to exchange the gradients, measured apart from a step. None for one rank."""
    is_final: bool = False
    """Training is complete, and `file` holds only the weights of the selected epoch."""
    rung_metrics: EpochMetrics | None = None
    """The result of a probe, whose `file` is empty."""
    score_ratios: tuple[float, ...] = ()
    """The expansion score of each of `probe_specs`, divided by that of the trained network."""
    val_loss_parts: tuple[float, ...] = ()
    """The validation `loss_parts` of the final weights."""

    @property
    def ends_job(self) -> bool:
        return self.is_final or self.rung_metrics is not None


class ScoringResult(Record):
    type: Literal["scored"] = "scored"
    accuracy: float
    misclassifications: dict[int, int]
    """The predicted label of each misclassified image, by its index in the test split."""
    unknown_percent: float | None = None
    """The percentage of images below the job's `threshold`."""
    fixation_paths: list[list[tuple[float, float]]] = Field(default_factory=list)
    """The fixations on a few images, as x and y in 0..1."""


class SharingMeasured(Record):
    type: Literal["sharing_measured"] = "sharing_measured"
    slot_count: int
    speedup: float
    """The total throughput of `slot_count` jobs, divided by that of one."""


class JobHalted(Record):
    type: Literal["halted"] = "halted"
