"""The jobs that a worker runs. File names are relative to the run directory."""

from typing import Literal

from engine.common.records import Record
from engine.models.spec import ModelSpec
from engine.settings.schema import TrainSettings

# BatchNorm needs two values per channel, and the last feature map may be a single pixel.
MIN_MICRO_BATCH_SIZE = 2
VERIFIER_FILE = "verifier.onnx"


def plan_batches(train_settings: TrainSettings, image_count: int) -> tuple[int, int]:
    """Return the batch size and the steps per epoch. Each epoch drops its shuffled remainder."""
    batch_size = min(train_settings.batch_size, image_count)
    return batch_size, image_count // batch_size


class ScheduleSegment(Record):
    """A job's position in a longer schedule. Such a job keeps its last epoch, not its best."""

    first_epoch: int
    total_epoch_count: int


class TeacherModel(Record):
    spec: ModelSpec
    weights_file: str
    logit_indices: tuple[int, ...]
    """The index of the teacher's logit for each class of the run. Empty if it lacks a class."""


class _BaseJob(Record):
    number: int = 0
    """Identifies the job in its worker's messages."""
    spec: ModelSpec
    train_settings: TrainSettings
    micro_batch_count: int = 1
    thread_count: int = 1
    """The CPU threads of each rank."""


class TrainingJob(_BaseJob):
    type: Literal["train"] = "train"
    round_number: int
    """With the seed and step, this fixes all randomness, so siblings see the same batches."""
    parent_file: str | None
    """The weights to transfer from."""
    checkpoint_file: str | None = None
    """The checkpoint to resume from, which takes precedence over `parent_file`."""
    rung_step: int | None = None
    """Makes the job a probe, which anneals by this step, validates and ends."""
    segment: ScheduleSegment | None = None
    probe_specs: tuple[ModelSpec, ...] = ()
    """Larger architectures whose expansion scores are computed after the last epoch."""
    teacher: TeacherModel | None = None
    output_directory: str = ""
    shares_batches: bool = False
    """Augment each batch outside the step, once for all of the worker's jobs that need it."""
    measures_sharing: bool = False
    """Measure first how many such jobs the device should run at once. It must have no other."""

    @property
    def input_files(self) -> list[str]:
        teacher_file = self.teacher.weights_file if self.teacher else None
        verifier_file = VERIFIER_FILE if self.train_settings.blends else None
        files = filter(
            None, (self.checkpoint_file or self.parent_file, teacher_file, verifier_file)
        )
        return list(dict.fromkeys(files))

    @property
    def channel_count(self) -> int:
        """The image channels that the student and the teacher read between them."""
        return max(self.spec.channel_count, self.teacher.spec.channel_count if self.teacher else 0)


class ScoringJob(_BaseJob):
    """The evaluation of final weights on the test split."""

    type: Literal["score"] = "score"
    weights_file: str
    threshold: float = 0

    @property
    def input_files(self) -> list[str]:
        return [self.weights_file]


Job = TrainingJob | ScoringJob
