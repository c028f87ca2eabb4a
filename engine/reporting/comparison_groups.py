"""Groups the runs that differ only in their seed, and compares each group with the first."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.reporting.report_schema import ConfidenceInterval
from engine.reporting.statistics import (
    compute_accuracy_interval,
    compute_gain_interval,
    compute_mean_gain_interval,
)
from engine.runs.storage.run_reader import RunReader, read_current_settings
from engine.search.candidate import Candidate
from engine.settings.schema import Settings

# These come first, as a difference in one of them explains those in other settings.
_LEADING_KEYS = "model.input", "search.mode", "search.strategy"
_IGNORED_KEYS = "train.seed", "train.checkpoint_seconds", "data.cache"


@dataclass(frozen=True)
class ComparedRun:
    reader: RunReader
    seed: int

    @functools.cached_property
    def best(self) -> Candidate | None:
        return self.reader.state.tree.result

    @property
    def name(self) -> str:
        return self.reader.directory.name

    @property
    def epoch_count(self) -> int | None:
        """The epochs that the best model has been trained for, with those of its ancestors."""
        if self.best is None:
            return None
        return sum(model.epoch_count for model in self.reader.state.tree.get_lineage(self.best))

    @property
    def test_errors(self) -> dict[int, int] | None:
        """The best model's misclassified test images, by index. None if it is not scored."""
        test_result = self.best.test_result if self.best else None
        return test_result.misclassifications if test_result else None


@dataclass(frozen=True)
class PairedGain:
    points: float
    interval: ConfidenceInterval
    pair_count: int


@dataclass(frozen=True)
class RunGroup:
    """Runs with equal settings and data, and a different `train.seed` each."""

    settings: dict[str, object]
    """By dotted key: those that can affect a result or a time."""
    runs: list[ComparedRun]

    @property
    def scored_runs(self) -> list[ComparedRun]:
        return [run for run in self.runs if run.test_errors is not None]

    @property
    def counted_runs(self) -> list[ComparedRun]:
        """The runs that the means cover. Interim results count only until there is a final one."""
        return self.scored_runs or [run for run in self.runs if run.best] or self.runs

    @property
    def fingerprint(self) -> str | None:
        return next(filter(None, (_get_fingerprint(run) for run in self.runs)), None)

    @property
    def epoch_counts(self) -> list[int]:
        """The distinct training lengths of `counted_runs`, in ascending order."""
        return sorted({run.epoch_count for run in self.counted_runs if run.epoch_count is not None})

    @property
    def test_accuracies(self) -> list[float]:
        models = (run.best for run in self.runs if run.best)
        return [model.test_result.accuracy for model in models if model.test_result]

    @property
    def test_accuracy(self) -> float | None:
        return compute_mean(self.test_accuracies)

    def compute_test_interval(self) -> ConfidenceInterval | None:
        """Return the interval of `test_accuracy`. With several seeds, it covers their variation."""
        errors = [run.test_errors or {} for run in self.scored_runs]
        if not errors:
            return None
        image_count = self._count_test_images()
        floor = compute_accuracy_interval(statistics.fmean(map(len, errors)), image_count)
        if len(errors) == 1:
            return floor
        # An accuracy is the gain over a model that makes no error, plus 100. That interval is too
        # narrow near 100 %, so it is widened to Wilson's. The seeds share `image_count` images.
        low, high = compute_mean_gain_interval([(item, ()) for item in errors], image_count)
        return max(0, min(floor[0], 100 + low)), min(100, max(floor[1], 100 + high))

    def compute_gain(self, baseline: "RunGroup") -> PairedGain | None:
        """Pair the runs by seed, or in order if no seed is common. None if there is no pair."""
        if self is baseline or self.fingerprint != baseline.fingerprint:
            return None
        errors, baseline_errors = (
            {run.seed: run.test_errors or {} for run in group.scored_runs}
            for group in (self, baseline)
        )
        pairs = [(errors[seed], baseline_errors[seed]) for seed in errors.keys() & baseline_errors]
        pairs = pairs or list(zip(errors.values(), baseline_errors.values(), strict=False))
        if not pairs:
            return None
        image_count = self._count_test_images()
        points = 100 * statistics.fmean(len(other) - len(own) for own, other in pairs) / image_count
        if len(pairs) == 1:
            low, high = compute_gain_interval(*pairs[0], image_count)
        else:
            low, high = compute_mean_gain_interval(pairs, image_count)
        return PairedGain(points, (max(-100, low), min(100, high)), len(pairs))

    def has_other_length(self, baseline: "RunGroup") -> bool:
        """Return whether its runs, with those of `baseline`, have several training lengths."""
        return bool(self.epoch_counts) and len({*self.epoch_counts, *baseline.epoch_counts}) > 1

    def has_other_data(self, baseline: "RunGroup") -> bool:
        return len({self.fingerprint, baseline.fingerprint} - {None}) > 1

    def _count_test_images(self) -> int:
        data = self.scored_runs[0].reader.state.data
        assert data
        return data.test_count


def group_runs(readers: Iterable[RunReader]) -> list[RunGroup]:
    """Return the groups in the order of their first runs.

    A run that repeats a seed starts another group, since it is no independent sample.
    """
    groups: list[RunGroup] = []
    for reader in readers:
        settings = read_current_settings(reader)
        values = _flatten_settings(settings)
        run = ComparedRun(reader, settings.train.seed)
        group = next((item for item in groups if _can_join(item, run, values)), None)
        if group:
            group.runs.append(run)
        else:
            groups.append(RunGroup(values, [run]))
    return groups


def list_differing_keys(groups: Sequence[RunGroup]) -> list[str]:
    """Return the dotted keys of the settings that are not equal in all `groups`."""
    first = groups[0].settings
    return [key for key in first if any(group.settings[key] != first[key] for group in groups)]


def format_setting_value(value: object) -> str:
    """Format a value of `RunGroup.settings`. A path is reduced to its last component."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case Path():
            return value.name
        case tuple():
            return f"[{','.join(map(format_setting_value, value))}]"
    return str(value)


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there is none."""
    known_values = [value for value in values if value is not None]
    return statistics.fmean(known_values) if known_values else None


def _can_join(group: RunGroup, run: ComparedRun, settings: dict[str, object]) -> bool:
    return (
        group.settings == settings
        and all(other.seed != run.seed for other in group.runs)
        and len({group.fingerprint, _get_fingerprint(run)} - {None}) <= 1
    )


def _get_fingerprint(run: ComparedRun) -> str | None:
    data = run.reader.state.data
    return data.fingerprint if data else None


def _flatten_settings(settings: Settings) -> dict[str, object]:
    values: dict[str, object] = dict.fromkeys(_LEADING_KEYS)
    for table_name in ("data", "model", "train", "search"):
        values |= {f"{table_name}.{key}": value for key, value in getattr(settings, table_name)}
    values["servers"] = tuple(
        sorted(
            f"{server.name}:{'+'.join(server.device_names)}".removesuffix(":")
            for server in settings.effective_servers
        )
    )
    values["confirms"] = settings.confirms is not None
    return {key: value for key, value in values.items() if key not in _IGNORED_KEYS}
