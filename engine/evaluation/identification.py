"""Open-set identification metrics. The fields of `Evaluation` are the keys of `evaluate --json`.

A photo without a face never improves a rate: it is a miss for a known person, and is left out of
the strangers' total.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from engine.evaluation.rates import NEVER_ACCEPTED, Curve, Rate, compute_curve


@dataclass(frozen=True, slots=True)
class PhotoResult:
    path: str
    person: str
    """The true label."""
    known: bool
    label: str | None
    nearest: str | None
    """None if the photo has no face."""
    score: float | None
    """None also if `nearest` is an enrolled person whom the export cannot verify."""
    trained_on: bool | None = None
    """None if it could not be checked."""

    @property
    def is_nearest_correct(self) -> bool:
        return self.nearest == self.person

    @property
    def naming_threshold(self) -> float:
        """The highest threshold at which the photo gets a name."""
        return NEVER_ACCEPTED if self.score is None else self.score

    @property
    def is_identified(self) -> bool:
        return self.label == self.person


@dataclass(frozen=True)
class KnownMetrics:
    """The last four rates sum to 100 %. Those that need a threshold are None without one."""

    nearest_correct: Rate
    identified: Rate | None
    misnamed: Rate | None
    called_unknown: Rate | None
    no_face: Rate

    @property
    def accuracy(self) -> Rate:
        return self.identified or self.nearest_correct


@dataclass(frozen=True)
class PersonMetrics(KnownMetrics):
    person: str


@dataclass(frozen=True)
class StrangerMetrics:
    people: int
    named: Rate | None
    no_face: Rate


@dataclass(frozen=True)
class Confusion:
    person: str
    known: bool
    taken_for: str
    photos: int
    """The photos of `person` whose nearest person is `taken_for`."""
    named: int
    """Those of `photos` that also reach the threshold."""
    of: int


@dataclass(frozen=True)
class TrainingOverlap:
    photos: int
    included: bool
    nearest_correct: Rate


@dataclass(frozen=True)
class Evaluation:
    threshold: float | None
    known: KnownMetrics
    balanced_accuracy: float | None
    """The mean of each person's `nearest_correct`, in per cent."""
    strangers: StrangerMetrics
    trained_on: TrainingOverlap | None
    """None if the run's hashes were not found."""
    people: list[PersonMetrics]
    absent_people: list[str]
    """The people whom the export knows, but who have no scored photo."""
    confusions: list[Confusion]
    curve: Curve | None
    skipped: dict[str, str]
    """The reasons by path, for the files that are not usable photos."""
    photos: list[PhotoResult]

    def list_scored_photos(self) -> list[PhotoResult]:
        return _select_scored(self.photos, bool(self.trained_on and self.trained_on.included))


def compute_evaluation(
    photos: list[PhotoResult],
    known_people: Collection[str],
    threshold: float | None,
    skip_reasons: Mapping[str, str],
    *,
    include_trained: bool = False,
) -> Evaluation:
    """Return the metrics of `photos`, without those that were trained on by default."""
    scored_photos = _select_scored(photos, include_trained)
    known_photos = [photo for photo in scored_photos if photo.known]
    stranger_photos = [photo for photo in scored_photos if not photo.known]
    photos_by_person = defaultdict(list)
    for photo in known_photos:
        photos_by_person[photo.person].append(photo)
    people = [
        PersonMetrics(person=person, **vars(_compute_known_metrics(person_photos, threshold)))
        for person, person_photos in sorted(photos_by_person.items())
    ]
    accuracies = [person.nearest_correct.percent or 0.0 for person in people]
    return Evaluation(
        threshold=threshold,
        known=_compute_known_metrics(known_photos, threshold),
        balanced_accuracy=statistics.fmean(accuracies) if accuracies else None,
        strangers=_compute_stranger_metrics(stranger_photos, threshold),
        trained_on=_summarize_overlap(photos, include_trained),
        people=people,
        absent_people=sorted(set(known_people) - photos_by_person.keys()),
        confusions=_list_confusions(scored_photos),
        curve=compute_curve(
            list(map(_get_identification_score, known_photos)),
            [photo.naming_threshold for photo in stranger_photos if photo.nearest is not None],
        ),
        skipped=dict(sorted(skip_reasons.items())),
        photos=photos,
    )


def _select_scored(photos: Iterable[PhotoResult], include_trained: bool) -> list[PhotoResult]:
    return [photo for photo in photos if include_trained or not photo.trained_on]


def _get_identification_score(photo: PhotoResult) -> float:
    """Return the highest threshold at which the known `photo` gets its correct name."""
    return photo.naming_threshold if photo.is_nearest_correct else NEVER_ACCEPTED


def _compute_known_metrics(photos: Sequence[PhotoResult], threshold: float | None) -> KnownMetrics:
    nearest_correct = Rate.from_mask([photo.is_nearest_correct for photo in photos])
    no_face = Rate.from_mask([photo.nearest is None for photo in photos])
    if threshold is None:
        return KnownMetrics(nearest_correct, None, None, None, no_face)
    identified_count = sum(photo.is_identified for photo in photos)
    named_count = sum(photo.label is not None for photo in photos)
    return KnownMetrics(
        nearest_correct=nearest_correct,
        identified=Rate.from_counts(identified_count, len(photos)),
        misnamed=Rate.from_counts(named_count - identified_count, len(photos)),
        called_unknown=Rate.from_counts(len(photos) - named_count - no_face.count, len(photos)),
        no_face=no_face,
    )


def _compute_stranger_metrics(
    photos: Sequence[PhotoResult], threshold: float | None
) -> StrangerMetrics:
    is_named = [photo.label is not None for photo in photos if photo.nearest is not None]
    return StrangerMetrics(
        people=len({photo.person for photo in photos}),
        named=None if threshold is None else Rate.from_mask(is_named),
        no_face=Rate.from_mask([photo.nearest is None for photo in photos]),
    )


def _summarize_overlap(photos: Sequence[PhotoResult], is_included: bool) -> TrainingOverlap | None:
    if all(photo.trained_on is None for photo in photos):
        return None
    trained_photos = [photo for photo in photos if photo.trained_on]
    is_correct = [photo.is_nearest_correct for photo in trained_photos if photo.known]
    return TrainingOverlap(len(trained_photos), is_included, Rate.from_mask(is_correct))


def _list_confusions(photos: Sequence[PhotoResult]) -> list[Confusion]:
    """Return the confusions with the most wrong names first, then by their photo count."""
    totals = Counter(photo.person for photo in photos)
    nearest_counts: Counter[tuple[str, bool, str]] = Counter()
    named_counts: Counter[tuple[str, bool, str]] = Counter()
    for photo in photos:
        if photo.nearest is not None and not photo.is_nearest_correct:
            key = (photo.person, photo.known, photo.nearest)
            nearest_counts[key] += 1
            named_counts[key] += photo.label is not None
    # Every stranger has a nearest person, which is an error only if it is given as the name.
    confusions = [
        Confusion(*key, count, named_counts[key], totals[key[0]])
        for key, count in sorted(nearest_counts.items())
        if key[1] or named_counts[key]
    ]
    return sorted(confusions, key=lambda item: (-item.named, -item.photos, item.of))
