import pytest

from engine.runs.planning.forecast import estimate_time_left
from engine.runs.storage import events
from engine.training.results import JobProgress
from tests.support.fake_run import FakeRun

# 6 epochs of 32,000 images at 400 a second, plus validation.
JOB_SECONDS = 6 * 80 * 1.07


def estimate_unstarted_round(path, slot_count, **options):
    with FakeRun(path, **options) as run:
        run.state.drop_attempts()
        return estimate_time_left(run.settings, run.state, {}, slot_count)


@pytest.mark.parametrize(("slot_count", "jobs_per_slot"), [(6, 1), (2, 3)])
def test_range_runs_from_the_end_of_this_round_to_max_rounds(tmp_path, slot_count, jobs_per_slot):
    time_left = estimate_unstarted_round(tmp_path, slot_count, round_count=3, max_rounds=5)
    assert time_left.min_seconds == pytest.approx(jobs_per_slot * JOB_SECONDS, rel=0.1)
    assert time_left.max_seconds == pytest.approx(3 * jobs_per_slot * JOB_SECONDS, rel=0.1)


def test_jobs_that_share_a_device_count_with_their_total_throughput(tmp_path):
    with FakeRun(tmp_path, round_count=1, max_rounds=1) as run:
        progress = JobProgress(step=0, step_count=1, history=(), images_per_s=200, mean_job_count=6)
        progress_by_id = {candidate.id: progress for candidate in run.tree.open_candidates}
        time_left = estimate_time_left(run.settings, run.state, progress_by_id, 1)
    assert time_left.max_seconds == pytest.approx(2 * JOB_SECONDS, rel=0.1)


def test_there_is_no_estimate_without_slots(tmp_path):
    assert estimate_unstarted_round(tmp_path, 0, round_count=1) is None


def test_pruning_shortens_the_estimate(tmp_path):
    pruned, unpruned = (
        estimate_unstarted_round(
            tmp_path, 2, name=name, round_count=1, max_rounds=1, survivors=count
        )
        for name, count in (("pruned", 1), ("unpruned", 0))
    )
    assert pruned.max_seconds == pytest.approx(0.57 * unpruned.max_seconds, rel=0.05)


def test_last_job_of_a_round_does_not_speed_up_on_idle_slots(tmp_path):
    with FakeRun(tmp_path, round_count=1, max_rounds=1) as run:
        for candidate in run.tree.open_candidates[1:]:
            run.finish_candidate(candidate)
        time_left = estimate_time_left(run.settings, run.state, {}, 6)
    assert time_left.max_seconds == pytest.approx(JOB_SECONDS, rel=0.1)


def test_extension_fixes_the_number_of_later_rounds(tmp_path):
    with FakeRun(tmp_path, round_count=1, max_rounds=1) as run:
        run.record_event(events.SearchEndedEvent(reason="stopped by the operator"))
        run.record_event(events.ControllerEnded(state="finished"))
        run.record_event(events.SearchExtended(round_count=3))
        time_left = estimate_time_left(run.settings, run.state, {}, 6)
    assert time_left.min_seconds == pytest.approx(3 * JOB_SECONDS, rel=0.1)
    assert time_left.max_seconds == pytest.approx(3 * JOB_SECONDS, rel=0.1)
