"""The settings and their defaults. `labtui init` writes each description as a comment."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from engine.common.records import Record

SearchMode = Literal["concurrent", "ddp", "hybrid"]
BackboneName = Literal[
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "resnet18",
    "small_cnn",
]
StrategyName = Literal["replication", "layernas", "expansion", "compact", "single"]
HeadName = Literal["classifier", "cosface", "linear", "transformer", "saccades", "contrastive"]
ViewName = Literal["whole", "fixations"]
InputName = Literal["rgb", "rgbd", "rgb+d"]
ReplicaKind = Literal["identity", "tied", "random"]
LayoutName = Literal["auto", "folders", "names"]
DetectorName = Literal["mtcnn", "none"]
ExportPrecision = Literal["fp32", "fp16", "int8"]
DepthSource = Literal["facemesh", "prnet", "files", "none"]
OptimizerName = Literal["adamw", "sgd"]
ScheduleName = Literal["annealed", "constant"]
AugmentationName = Literal["full", "shift", "flip"]
PrecisionName = Literal["auto", "fp32", "fp16", "bf16"]
KernelsName = Literal["auto", "fused", "torch"]

SETTINGS_FILE_NAME = "settings.toml"
MIN_SEED_COUNT = 3
MAX_SEED_COUNT = 100
MIN_RESOLUTION = 0.5
MAX_REPLICATION_ROUND_COUNT = 100
CHANGE_PATTERN = r"(\d{1,2})([nkec])([1-9]\d{0,3})"


class DataSettings(Record):
    path: Path = Field(Path("photos"), description="a directory of photos, or a CSV file")
    unlabelled: Path | None = Field(None, description="for `labtui pretrain`; default: data.path")
    strangers: Path | None = Field(None, description="photos of other people, for the threshold")
    faces: bool | None = Field(
        None, description="whether the images are faces; default: if a face model prepares them"
    )
    layout: LayoutName = Field("auto", description='people are "folders", or in file "names"')
    person_pattern: str | None = Field(None, description="its group is the person in a file name")
    person_level: int | None = Field(
        None, ge=1, le=100, description="1 for PERSON/YEAR/a.jpg, 2 for GROUP/PERSON/a.jpg"
    )
    images: Path | None = Field(None, description="the directory where a table's paths start")
    cache: Path = Field(Path("prepared"), description="prepared data: 50 KB a photo at size 112")
    size: int = Field(112, ge=32, le=512, description="side of the face crop, in pixels")
    detect: DetectorName = Field("mtcnn", description='or "none", for images already cropped')
    align: bool = Field(False, description="crop tightly by five landmarks, as the verifier does")
    cropped: bool | None = Field(
        None, description="whether faces fill their images; default: from a sample"
    )
    depth: DepthSource = Field("facemesh", description='or "prnet", "files", "none"')
    inverse_depth: bool | None = Field(
        None, description="whether nearer is larger in depth files; default: from a sample"
    )
    facemesh: Path | None = Field(None, description="the mediapipe 0.10.21 wheel, if offline")
    prnet: Path | None = Field(None, description="your copy of PRNet, with its checkpoint")
    gpu: bool = Field(True, description="prepare a large set on a free GPU of this machine")
    near_duplicates: bool = Field(True, description="keep bursts and video frames in one split")

    @property
    def source_paths(self) -> list[Path]:
        return [self.path, *filter(None, [self.unlabelled, self.strangers])]

    @property
    def has_faces(self) -> bool:
        if self.faces is not None:
            return self.faces
        return self.detect != "none" or self.depth in ("facemesh", "prnet")

    @model_validator(mode="after")
    def _validate_align(self) -> Self:
        if self.align and self.detect == "none":
            raise ValueError(
                'align = true needs the landmarks of detect = "mtcnn", but detect is "none". '
                "Change one of the two"
            )
        return self

    @field_validator("person_pattern")
    @classmethod
    def _validate_person_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        raise ValueError("needs exactly one group in brackets, for the person")


class ModelSettings(Record):
    backbone: BackboneName = Field(
        "mobilenet_v2", description="docs/strategies.md lists the others"
    )
    input: InputName = Field("rgb+d", description='or "rgb", "rgbd"')
    width: float = Field(1.0, ge=0.1, le=4, description="channel multiplier")
    resolution: float = Field(
        1.0, ge=MIN_RESOLUTION, le=1, description="fraction of data.size that it reads"
    )
    pretrained: bool | Path = Field(
        True, description="ImageNet; or false, a .safetensors file, or an export"
    )
    replicas: tuple[int, ...] = Field(
        (), max_length=100, description="blocks replicated from the start, as in [5, 15]"
    )
    changes: tuple[str, ...] = Field(
        (), max_length=100, description='to stages from the start, as in ["7k5", "14n2"]'
    )
    teacher: Path | None = Field(None, description="an export to distil from")
    head: HeadName | None = Field(
        None,
        description='default: "cosface" for faces, else "classifier"; docs/foveated.md has more',
    )
    verifier: bool | Path = Field(
        True, description="dlib's network checks each name; or false, or its file if offline"
    )
    stranger_rate: float = Field(
        0.01, gt=0, le=0.5, description="fraction of strangers' photos that may get a name"
    )
    view: ViewName | None = Field(
        None, description='of pretrain and "linear": "whole" or "fixations"'
    )
    fixations: int = Field(5, ge=2, le=9, description="per photo, for classification")

    @field_validator("changes")
    @classmethod
    def _validate_changes(cls, changes: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(CHANGE_PATTERN, change) for change in changes):
            raise ValueError('needs a stage, one of n, k, e and c, and a number, as in "7k5"')
        return changes


class TrainSettings(Record):
    epochs: int = Field(10, ge=0, le=10_000, description="for the base model")
    seed: int = Field(0, ge=0, description="never changes the splits")
    batch_size: int = Field(32, ge=2, le=65_536, description="over all devices of a candidate")
    lr: float = Field(0.002, gt=0, description="peak learning rate of the base model")
    optimizer: OptimizerName = Field("adamw", description='or "sgd", with momentum 0.9')
    schedule: ScheduleName = Field("annealed", description='or "constant"')
    weight_decay: float = Field(0.01, ge=0, description="on convolutions and the classifier")
    label_smoothing: float = Field(0.1, ge=0, lt=1, description='0 is none; "cosface" has none')
    augment: AugmentationName = Field(
        "full", description='or "shift", by whole pixels and with flips; or "flip"'
    )
    blends: int = Field(
        0, ge=0, le=16, description="blended faces per photo, on which the verifier teaches"
    )
    grid_mask: bool = Field(False, description="pretrain also hides a grid in a tenth of views")
    patience: int = Field(5, ge=0, description="epochs with no gain before stopping; 0 is never")
    precision: PrecisionName = Field("auto", description='or "fp32", "fp16", "bf16"')
    kernels: KernelsName = Field(
        "auto", description='fused if they pass a check; or "fused", "torch"'
    )
    cuda_graph: bool = Field(True, description="on a GPU, replay each step as one graph")
    threads: int | None = Field(None, ge=1, description="per CPU slot; default: share the cores")
    base_threads: int | None = Field(
        None, ge=1, description="for a base model on one CPU slot; default: those of all slots"
    )
    checkpoint_seconds: float = Field(30, gt=0, description="the most training a crash can cost")

    @property
    def batch_augmentation(self) -> AugmentationName:
        """The augmentation of loaded batches. Blending comes before the rest of `augment`."""
        return "flip" if self.blends else self.augment

    @property
    def keeps_last_epoch(self) -> bool:
        """With blends, accuracy levels off long before the rejection of strangers does."""
        return self.blends > 0

    @model_validator(mode="before")
    @classmethod
    def _drop_compile(cls, values: object, info: ValidationInfo) -> object:
        """Drop the `compile` key that runs of 0.1.0 store. Only stored settings are JSON."""
        if info.mode == "json" and isinstance(values, dict):
            return {key: value for key, value in values.items() if key != "compile"}
        return values


class SearchSettings(Record):
    strategy: StrategyName = Field(
        "replication", description='or "compact", "layernas", "expansion", "single"'
    )
    mode: SearchMode = Field("concurrent", description='or "ddp", "hybrid"')
    jobs_per_gpu: int | None = Field(
        None, ge=1, le=16, description="candidates that share a GPU; default: measured on it"
    )
    positions: tuple[int, ...] = Field(
        (3, 5, 8, 13, 15), min_length=1, description="blocks that may be replicated"
    )
    epochs: int = Field(2, ge=1, le=10_000, description="for each candidate")
    max_madds: int | None = Field(None, ge=1, description="no model may cost more for a photo")
    max_params: int | None = Field(None, ge=1, description="no model may have more")
    max_latency_ms: float | None = Field(
        None, gt=0, le=1e6, description="compact: the result may take no longer, on one core here"
    )
    lr: float = Field(0.0005, gt=0, description="peak learning rate of each candidate")
    survivors: int = Field(
        0, ge=0, description="replication: prune to this many by a probe; 0 is never"
    )
    replica: ReplicaKind = Field("identity", description='or "tied", "random"')
    control: bool = Field(True, description="also train the unreplicated network each round")
    threshold: float | None = Field(
        None, ge=0, description="replication: points a round must gain; default: a paired test"
    )
    min_rounds: int = Field(1, ge=1, description="replication: rounds that run whatever they gain")
    max_rounds: int = Field(
        10,
        ge=1,
        le=MAX_REPLICATION_ROUND_COUNT,
        description="replication, compact: it ends here at the latest",
    )
    trials: int = Field(
        50, ge=1, le=1000, description="layernas: architectures to try, with the base"
    )
    growth_ratio: float = Field(
        1.05, gt=0, description="expansion: by which a growth must multiply the score"
    )

    @field_validator("positions")
    @classmethod
    def _validate_positions(cls, positions: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(positions)) < len(positions):
            raise ValueError("lists a position twice")
        return positions

    @model_validator(mode="after")
    def _validate_max_latency(self) -> Self:
        if self.max_latency_ms and self.strategy not in ("compact", "single"):
            raise ValueError(
                f'has max_latency_ms, which needs strategy "compact", not "{self.strategy}"'
            )
        return self


class ServerSettings(Record):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")
    devices: tuple[Annotated[int, Field(ge=0)] | Literal["cpu"], ...] | None = Field(
        None, min_length=1, max_length=256
    )
    """None selects every GPU, or CPU slots if there is no GPU."""
    ssh: str | None = Field(None, min_length=1)
    """The destination arguments of `ssh`. For a Slurm partition, those of its submit host."""
    ssh_options: tuple[str, ...] = ()
    python: str | None = Field(None, min_length=1)
    workdir: str | None = Field(None, min_length=1)
    interface: str | None = None
    """The network interface for DDP across servers."""
    slurm: str | None = Field(None, min_length=1)
    """The name of a Slurm partition."""
    srun_options: tuple[str, ...] = ()
    allocations: int = Field(1, ge=1, le=256)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        gpus = [device for device in self.devices or () if device != "cpu"]
        problems = {
            "lists a GPU twice": len(set(gpus)) < len(gpus),
            'mixes GPUs with "cpu"; list one kind': gpus and "cpu" in (self.devices or ()),
            'is a partition, so ask for GPUs with srun_options = ["--gpus=2"]': gpus and self.slurm,
            "has python or workdir, but no ssh": (self.python or self.workdir)
            and not self.is_remote,
            "has ssh_options, but no ssh": self.ssh_options and not self.ssh,
            "has Slurm options, but no slurm": (self.srun_options or self.allocations > 1)
            and not self.slurm,
        }
        for problem, is_present in problems.items():
            if is_present:
                raise ValueError(f"{self.name} {problem}")
        shlex.split(self.ssh or "")  # raises for an unclosed quote
        return self

    @property
    def is_remote(self) -> bool:
        return bool(self.ssh or self.slurm)

    @property
    def device_names(self) -> list[str]:
        """The part of each device id after the colon. Empty if `devices` is not set."""
        return [
            f"cpu{index}" if device == "cpu" else str(device)
            for index, device in enumerate(self.devices or ())
        ]

    def expand_allocations(self) -> list[Self]:
        """Return one server for each Slurm allocation, or this server if it has only one."""
        if self.allocations == 1:
            return [self]
        names = (f"{self.name}-{number}" for number in range(1, self.allocations + 1))
        return [self.model_copy(update={"name": name, "allocations": 1}) for name in names]


class ConfirmationSettings(Record):
    """The architecture and seed count that a run created by `labtui confirm` tests."""

    run: str
    replicas: tuple[int, ...]
    changes: tuple[str, ...] = ()
    resolution: float | None = None
    """None is that of the base model."""
    seeds: int = Field(ge=MIN_SEED_COUNT, le=MAX_SEED_COUNT)


class Settings(Record):
    runs: Path = Field(Path("runs"), description="relative paths are relative to this file")
    notify: str | None = Field(None, description="a command to run on finish or failure")
    notify_directory: Path = Field(Path(), description="that command's working directory")
    idle_minutes: float = Field(
        5, ge=0, description="before taking a GPU that another user has left"
    )
    stall_seconds: float = Field(
        300, ge=1, description="without progress, before a worker is replaced"
    )
    data: DataSettings = Field(default_factory=DataSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    servers: tuple[ServerSettings, ...] = ()
    confirms: ConfirmationSettings | None = None

    @field_validator("servers")
    @classmethod
    def _validate_server_names(
        cls, servers: tuple[ServerSettings, ...]
    ) -> tuple[ServerSettings, ...]:
        names = [node.name for server in servers for node in server.expand_allocations()]
        if len(set(names)) < len(names):
            raise ValueError("two servers have the same name")
        return servers

    @property
    def effective_head(self) -> HeadName:
        return self.model.head or ("cosface" if self.data.has_faces else "classifier")

    @property
    def effective_servers(self) -> tuple[ServerSettings, ...]:
        """The listed servers, or this machine if none is listed."""
        return self.servers or (ServerSettings(name="local"),)
