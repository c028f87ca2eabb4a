import random

import pytest

from engine.reporting.comparison_groups import group_runs
from engine.reporting.comparison_table import create_comparison_table, list_comparison_notes
from engine.reporting.run_comparison import build_comparison_rows
from engine.reporting.statistics import (
    compute_accuracy_interval,
    compute_gain_interval,
    compute_mean_gain_interval,
)
from engine.runs.storage.events import RunDequeued
from tests.support.stored_runs import TEST_IMAGE_COUNT, write_finished_run, write_new_run


@pytest.fixture
def write_run(tmp_path):
    def write_seed(input_name, seed, test_errors, suffix="", **options):
        tables = {
            "model": {"input": input_name},
            "train": {"seed": seed} | options.pop("train", {}),
        }
        name = f"{input_name}{suffix}-{seed}"
        return write_finished_run(tmp_path, name, list(test_errors), **tables, **options)

    return write_seed


def read_table(readers):
    groups = group_runs(readers)
    table = create_comparison_table(groups)
    rows = [dict(zip(table.headings, row, strict=True)) for row in table.rows]
    return rows, " ".join(list_comparison_notes(groups))


def test_seeds_are_averaged_and_paired_by_seed_in_any_order(write_run):
    readers = [
        write_run("rgb", 0, range(40)),
        write_run("rgbd", 1, range(18)),
        write_run("rgb", 1, range(30)),
        write_run("rgbd", 0, range(30)),
    ]
    (baseline, other), notes = read_table(readers)
    assert (baseline["seeds"], baseline["test %"], baseline["gain"]) == ("2", "82.50", "")
    assert (other["input"], other["test %"], other["gain"]) == ("rgbd", "88.00", "+5.50")
    assert other["epochs"] == "3" and "†" not in notes and "‡" not in notes
    rows = build_comparison_rows(readers)
    assert [row["name"] for row in rows] == [reader.directory.name for reader in readers]
    expected = compute_mean_gain_interval(
        [(range(30), range(40)), (range(18), range(30))], TEST_IMAGE_COUNT
    )
    assert rows[1]["group"]["gain_interval"] == pytest.approx(expected)


def test_one_pair_has_the_interval_over_photos_and_says_so(write_run):
    readers = [write_run("rgb", 0, range(40)), write_run("rgbd", 7, range(5, 25))]
    expected = compute_gain_interval(range(5, 25), range(40), TEST_IMAGE_COUNT)
    assert build_comparison_rows(readers)[1]["group"]["gain_interval"] == pytest.approx(expected)
    assert "leaves out the variation between seeds" in read_table(readers)[1]


def test_other_length_and_other_data_are_marked(write_run):
    readers = [
        write_run("rgb", 0, range(40)),
        write_run("rgb", 0, range(20), "-long", epoch_count=9, train={"epochs": 9, "lr": 0.1}),
        write_run("rgb", 1, range(20), "-other", fingerprint="other"),
        write_run("rgbd", 0, range(20)),
        write_run("rgbd", 1, range(20), epoch_count=2),
    ]
    rows, notes = read_table(readers)
    assert [row["epochs"] for row in rows] == ["3", "†9", "3", "†2–3"]
    assert [row["test %"] for row in rows] == ["80.00", "90.00", "‡90.00", "90.00"]
    assert [row["gain"] for row in rows] == ["", "+10.00", "", "+10.00"]
    assert [row["train.epochs"] for row in rows] == ["10", "9", "10", "10"]
    assert "also differ in train.lr." in notes
    assert "The gain of rgbd-* uses only" in notes


def test_repeated_seed_is_no_second_sample(write_run):
    readers = [write_run("rgb", 0, range(40)), write_run("rgb", 0, range(40), "-again")]
    assert [row["run"] for row in read_table(readers)[0]] == ["rgb-0", "rgb-again-0"]


def test_unscored_seed_is_left_out_of_the_mean_and_named(tmp_path, write_run):
    failure = RunDequeued(state="failed", reason="the disk is full")
    failed = write_new_run(tmp_path, "b", [failure], model={"input": "rgb"}, train={"seed": 1})
    (row,), notes = read_table([write_run("rgb", 0, range(40)), failed])
    assert (row["seeds"], row["test %"]) == ("1", "80.00")
    assert "b has no test score (failed)" in notes


def test_interval_contains_its_mean_and_has_a_width(write_run):
    generator = random.Random(0)
    for index, error_count in enumerate((0, 1, 30, TEST_IMAGE_COUNT)):
        readers = [
            write_run("rgb", seed, generator.sample(range(TEST_IMAGE_COUNT), error_count), index)
            for seed in range(3)
        ]
        (group,) = group_runs(readers)
        low, high = group.compute_test_interval()
        assert 0 <= low < high <= 100
        assert low - 1e-9 <= group.test_accuracy <= high + 1e-9


@pytest.mark.parametrize("error_count", [0, 2])
def test_seeds_with_equal_answers_are_no_additional_photos(write_run, error_count):
    baseline, other = group_runs(
        write_run(input_name, seed, range(error_count))
        for input_name in ("rgb", "rgbd")
        for seed in range(3)
    )
    expected_low, _ = compute_accuracy_interval(error_count, TEST_IMAGE_COUNT)
    assert baseline.compute_test_interval()[0] == pytest.approx(expected_low)
    expected = compute_gain_interval((), (), TEST_IMAGE_COUNT)
    assert other.compute_gain(baseline).interval == pytest.approx(expected)
