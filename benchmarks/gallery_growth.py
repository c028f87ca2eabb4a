"""Measures how the verifier's fixed threshold holds as the gallery grows.

    python -m benchmarks.gallery_growth EXPORT PHOTOS

EXPORT supplies only its verifier. Every photo is compared with all centroids, which is the worst
case for an export's shortlist. Each row is the mean of many random galleries.
"""

import argparse
from pathlib import Path

import numpy as np

import labtui
from engine.export.thresholds import (
    FIXED_VERIFIER_THRESHOLD,
    can_resolve_rate,
    compute_impostor_scores,
    compute_threshold,
)
from engine.inference.centroids import create_gallery

PHOTOS_PER_PERSON = 20
GALLERY_PHOTOS_PER_PERSON = 14
GALLERY_SIZES = 4, 10, 20, 41, 61
REPEAT_COUNT = 200


def measure_gallery(templates: np.ndarray, size: int, rate: float) -> list[float]:
    """Return the rates at the fixed threshold, the export's threshold, and the rates at that.

    `templates` has the shape (person, photo, value). The first `size` people are known.
    """
    dimension = templates.shape[-1]
    known = templates[:size, :GALLERY_PHOTOS_PER_PERSON].reshape(-1, dimension)
    labels = np.arange(size).repeat(GALLERY_PHOTOS_PER_PERSON)
    gallery = create_gallery(list(map(str, range(size))), known, labels, is_verifier=True)
    probes = templates[:size, GALLERY_PHOTOS_PER_PERSON:]
    similarities = gallery.compare_templates(probes.reshape(-1, dimension))
    is_correct = similarities.argmax(1) == np.arange(size).repeat(probes.shape[1])
    stranger_scores = gallery.compare_templates(templates[size:].reshape(-1, dimension)).max(1)
    impostor_scores = compute_impostor_scores(known, labels, gallery.centroids)
    threshold = FIXED_VERIFIER_THRESHOLD
    if can_resolve_rate(len(impostor_scores), rate):
        threshold = max(threshold, compute_threshold(impostor_scores, rate))

    def compute_rates(value: float) -> list[float]:
        is_identified = is_correct & (similarities.max(1) >= value)
        return [100 * is_identified.mean(), 100 * (stranger_scores >= value).mean()]

    return [*compute_rates(FIXED_VERIFIER_THRESHOLD), threshold, *compute_rates(threshold)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.01])
    options = parser.parse_args()
    predictor = labtui.load(options.export)
    people = []
    for directory in sorted(options.photos.iterdir()):
        results = predictor.compute_templates(sorted(directory.iterdir())[:PHOTOS_PER_PERSON])
        people.append([result for result in results if not isinstance(result, str)])
    templates = np.array([person for person in people if len(person) == PHOTOS_PER_PERSON])
    generator = np.random.default_rng(0)
    print("rate  people  fixed: identified  named   export: threshold  identified  named")
    for rate in options.rates:
        for size in (size for size in GALLERY_SIZES if size < len(templates)):
            orders = (generator.permutation(templates) for _ in range(REPEAT_COUNT))
            rows = [measure_gallery(order, size, rate) for order in orders]
            row = np.mean(rows, axis=0)
            print("{:<6}{:6}{:19.1f}{:7.2f}{:20.3f}{:12.1f}{:7.2f}".format(rate, size, *row))


if __name__ == "__main__":
    main()
