"""The format of a dataset store: shards of uint8 crops, and datasets that index them.

STORE/source            the data.path from which the store was last prepared
STORE/preprocessing     the JSON of its `Preprocessing`
STORE/sample            a digest of the images from which its source's traits were last decided
STORE/layout            the layout digest of its source when that was last prepared
STORE/copy-ID.json      the settings of a server that has a copy of the store
STORE/user-RUN_ID       the runs directory of a run that has used the store
STORE/.upload-*/        files that are staged for a server
STORE/shards/ID.u8      rows of shape (size, size, channels), with no header; only erasure edits it
STORE/shards/ID.json    each row's source image; written last, so it marks the shard as complete
STORE/datasets/ID.json  the rows, labels and splits for one state of the source images
STORE/datasets/ID-memo*  the inputs of the dataset's last build, and the files that a run copies
STORE/datasets/ID-*.safetensors  a cache of the verifier's templates, and of strangers' crops

Store ids are digests of the JSON of `Preprocessing`, and dataset ids of the JSON of `Dataset`. A
change to the keys, order or defaults of their fields, even a new field, changes those ids.
"""

import contextlib
import operator
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from engine.common.digests import compute_short_digest
from engine.common.errors import CorruptedFileError, UserError
from engine.common.file_types import is_present, list_matching_paths
from engine.common.files import write_atomically
from engine.common.records import ChecksummedRecord, Record
from engine.settings.schema import DataSettings, DepthSource, DetectorName, ServerSettings

Split = Literal["train", "val", "test"]
PreprocessingVersion = Literal[1, 2, 3]
LATEST_PREPROCESSING_VERSION: PreprocessingVersion = 3
HASH_ARRAY_KEY = "photos"
"""The name of the array in a file of training image hashes."""
UNLABELLED = "(unlabelled)"
"""The only label in a dataset for pretraining."""


class TightCropFraming(Record):
    """The stored form of `engine.pipeline.tight_crops.TightCrops`."""

    margin: float
    offset: float
    image_side: int


class Preprocessing(Record):
    """All parameters that determine the prepared pixels of an image."""

    version: PreprocessingVersion = 1
    """From version 2, the crop of an image with a colour profile is converted to sRGB.

    From version 3, rotated and close-up faces are detected, and the limits for near-duplicates are
    calibrated.
    """
    size: int
    detect: DetectorName
    depth: DepthSource
    depth_weights: str = ""
    """The digest of the depth model's weights, if the operator supplies them."""
    tight_crops: Annotated[TightCropFraming | None, Field(exclude_if=operator.not_)] = None
    """Set if the source's images are already cropped."""
    inverse_depth: Annotated[bool, Field(exclude_if=operator.not_)] = False
    """Whether nearer points have larger values in the source's depth files."""
    aligned: Annotated[bool, Field(exclude_if=operator.not_)] = False
    """Whether a crop is the verifier's chip of the face."""

    @property
    def row_shape(self) -> tuple[int, int, int]:
        channel_count = 3 if self.depth == "none" else 4
        return self.size, self.size, channel_count


# There is one instance per image, and a dataclass needs a sixth of the memory of a `Record`.
@dataclass(frozen=True, slots=True)
class ImageResult:
    """The result of preparing one image: a row in the shard, or else a skip reason."""

    path: str
    file_signature: Annotated[str, Field(alias="stamp")]
    row: int | None = None
    checksum: int = 0
    """The CRC-32 of the row's bytes."""
    perceptual_hash: Annotated[str, Field(alias="mark")] = ""
    reason: str = ""
    content_digest: Annotated[str, Field(exclude_if=operator.not_)] = ""
    """A digest of the bytes of the image file and its depth file. Absent in stores of 0.1.0."""

    @property
    def digest(self) -> str:
        """The digest of all decoded pixels, which does not depend on file name or metadata."""
        return self.perceptual_hash[:16]


class ShardIndex(ChecksummedRecord):
    id: str
    outcomes: list[ImageResult]


class SplitSamples(Record):
    """The samples of one split as parallel columns, sorted by label."""

    path: list[str]
    shard: list[int]
    """Indices into `Dataset.shards`."""
    row: list[int]
    checksum: list[int]
    label: list[int]
    """Indices into `Dataset.labels`."""


class DatasetWarnings(Record):
    """Defects of a dataset that the operator should review before a long run."""

    left_out: list[str]
    """The labels in the source that are not in the dataset."""
    untested: list[str]
    """The labels that have no test image."""
    near_duplicates: int
    """The number of images that have a copy or a near-duplicate."""
    cross_label_duplicates: Annotated[list[list[str]], Field(alias="misfiled")]
    """The paths in each group of copies that has more than one label."""
    cross_split_duplicates: Annotated[list[list[str]], Field(alias="straddling")]
    """The paths in each group of near-duplicates that specified or previous splits divide."""


class Dataset(ChecksummedRecord):
    fingerprint: str
    """A digest of the images, labels and splits. It does not depend on crop size or depth."""
    preprocessing: Preprocessing
    labels: list[str]
    shards: list[str]
    """The shard ids."""
    splits: dict[Split, SplitSamples]
    skipped: dict[str, str]
    """The skip reasons by path."""
    warnings: Annotated[DatasetWarnings, Field(alias="remarks")]


class DataSummary(Record):
    """The description of a dataset that a run's journal stores."""

    store: Path
    dataset: str
    """The dataset id."""
    fingerprint: str
    preprocessing: Preprocessing
    labels: list[str]
    skipped: int
    """The number of skipped files."""
    train: int
    """The number of training images."""
    val: int
    """The number of validation images."""
    tested: list[int]
    """The number of test images of each label."""
    misfiled: int = 0
    """The number of groups in `DatasetWarnings.cross_label_duplicates`."""
    straddling: int = 0
    """The number of groups in `DatasetWarnings.cross_split_duplicates`."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, dataset_id: str, store_path: Path) -> Self:
        test_counts = Counter(dataset.splits["test"].label)
        return cls(
            store=store_path,
            dataset=dataset_id,
            fingerprint=dataset.fingerprint,
            preprocessing=dataset.preprocessing,
            labels=dataset.labels,
            skipped=len(dataset.skipped),
            train=len(dataset.splits["train"].row),
            val=len(dataset.splits["val"].row),
            tested=[test_counts[label] for label in range(len(dataset.labels))],
            misfiled=len(dataset.warnings.cross_label_duplicates),
            straddling=len(dataset.warnings.cross_split_duplicates),
        )

    @property
    def is_unlabelled(self) -> bool:
        return self.labels == [UNLABELLED]

    @property
    def test_count(self) -> int:
        return sum(self.tested)

    @property
    def image_count(self) -> int:
        return self.train + self.val + self.test_count


def compute_store_name(source: Path, preprocessing: Preprocessing) -> str:
    return compute_short_digest(f"{source}\n{preprocessing.model_dump_json()}")


class MemoFiles(NamedTuple):
    record: Path
    splits_csv: Path
    training_hashes: Path


class DatasetStore:
    """The directory with the prepared data of one `data.path` and one `Preprocessing`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shards_directory = path / "shards"
        self.datasets_directory = path / "datasets"
        self.source_file = path / "source"
        self.preprocessing_file = path / "preprocessing"
        self.sample_file = path / "sample"
        self.layout_file = path / "layout"
        self.lock_file = path / "lock"

    @classmethod
    def from_settings(cls, data_settings: DataSettings, preprocessing: Preprocessing) -> Self:
        """Return the store that a first preparation of `data.path` creates."""
        return cls(data_settings.cache / compute_store_name(data_settings.path, preprocessing))

    def read_source_path(self) -> Path:
        """Return the `data.path` from which the store was last prepared."""
        return Path(os.fsdecode(self.source_file.read_bytes()))

    def get_pixels_file(self, shard_id: str) -> Path:
        return self.shards_directory / f"{shard_id}.u8"

    def get_shard_index_file(self, shard_id: str) -> Path:
        return self.shards_directory / f"{shard_id}.json"

    def get_dataset_file(self, dataset_id: str) -> Path:
        return self.datasets_directory / f"{dataset_id}.json"

    def get_warnings_file(self, dataset_id: str) -> Path:
        return self.datasets_directory / f"{dataset_id}-remarks.txt"

    def get_contact_sheet_file(self, dataset_id: str) -> Path:
        return self.datasets_directory / f"{dataset_id}-sheet.png"

    def get_memo_files(self, dataset_id: str) -> MemoFiles:
        names = (f"{dataset_id}-{name}" for name in ("memo", "memo-splits", "memo-hashes"))
        return MemoFiles(*(self.datasets_directory / name for name in names))

    def list_memo_files(self) -> list[Path]:
        """Return the `MemoFiles.record` of each dataset that has one."""
        return list_matching_paths(self.datasets_directory, "*-memo")

    def get_reference_file(self, dataset_id: str, name: str) -> Path:
        return self.datasets_directory / f"{dataset_id}-{name}.safetensors"

    def list_reference_files(self) -> list[Path]:
        return list_matching_paths(self.datasets_directory, "*.safetensors")

    def delete_reference_files(self) -> None:
        """Delete the cached templates and strangers' crops. An export computes them again."""
        partial_files = list_matching_paths(self.datasets_directory, ".partial-*")
        for file in self.list_reference_files() + partial_files:
            file.unlink(missing_ok=True)

    def record_server_copy(self, server: ServerSettings) -> None:
        """Store `server`, so that its copy can be deleted after it is removed from the settings."""
        content = server.model_dump_json().encode()
        write_atomically(self.path / f"copy-{compute_short_digest(content)}.json", content)

    def list_server_copies(self) -> list[ServerSettings]:
        """Return the servers that were sent a copy of this store, oldest record first."""
        files = sorted(list_matching_paths(self.path, "copy-*.json"), key=os.path.getmtime)
        return [ServerSettings.model_validate_json(file.read_bytes()) for file in files]

    def get_user_file(self, run_id: str) -> Path:
        return self.path / f"user-{run_id}"

    def record_user(self, run_id: str, runs_path: Path) -> None:
        """Store where a run is, so that its move can be told from its deletion."""
        write_atomically(self.get_user_file(run_id), os.fsencode(runs_path))

    def read_users(self) -> dict[str, Path]:
        """Return the last known runs directory of each run that has used this store, by run id."""
        return {
            file.name.removeprefix("user-"): Path(os.fsdecode(file.read_bytes()))
            for file in list_matching_paths(self.path, "user-*")
        }

    def read_datasets(self) -> dict[str, Dataset]:
        """Return the valid datasets by id."""
        datasets = {}
        for file in list_matching_paths(self.datasets_directory, "*.json"):
            with contextlib.suppress(UserError):
                datasets[file.stem] = Dataset.from_file(file)
        return datasets

    def contains_dataset(self, dataset_id: str) -> bool:
        """Return whether the dataset's file is valid and each of its shards exists."""
        try:
            shard_ids = self.read_dataset(dataset_id).shards
        except UserError:
            return False
        return all(is_present(self.get_pixels_file(shard_id)) for shard_id in shard_ids)

    def read_shards(self) -> Iterator[ShardIndex]:
        """Yield the valid shard indexes. The images of a corrupted index get prepared again."""
        for file in list_matching_paths(self.shards_directory, "*.json"):
            with contextlib.suppress(UserError):
                yield ShardIndex.from_file(file)

    def read_dataset(self, dataset_id: str) -> Dataset:
        """Read a dataset. Raise `CorruptedFileError` if its file is missing or corrupted."""
        file = self.get_dataset_file(dataset_id)
        if not is_present(file):
            raise CorruptedFileError(
                f"The prepared data {file} is missing. Resume the run to prepare it again."
            )
        return Dataset.from_file(file)
