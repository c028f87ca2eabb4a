from hypothesis import given
from hypothesis import strategies as st

from engine.runs.storage.events import AttemptStarted
from labtui.formatting.status_text import format_fastest_model, get_labels_by_device, shorten_label


@given(positions=st.lists(st.integers(1, 16), min_size=1, max_size=100), width=st.integers(7, 30))
def test_shortened_label_fits_width_and_keeps_last_positions(positions, width):
    label = shorten_label(f"[{','.join(map(str, positions))}]", width)
    kept_positions = [int(position) for position in label.strip("[…]").split(",")]
    assert len(label) <= width
    assert kept_positions == positions[-len(kept_positions) :]


def test_fastest_model_is_named_by_id_with_its_speedup(compact_reader):
    tree = compact_reader.state.tree
    speedup = tree.base.latency_ms / tree.rounds[1].winner.latency_ms
    assert format_fastest_model(tree) == (
        "The fastest within noise is r1-late-channels 89.50 %, "
        f"{speedup:.2f} times as fast as the base."
    )


def test_search_without_latencies_has_no_fastest_model(fake_run):
    assert format_fastest_model(fake_run.tree) == ""


def test_shared_device_is_labelled_with_all_of_its_candidates(fake_run):
    fake_run.state.drop_attempts()
    for number, candidate_id in enumerate(("r1-3", "r1-control"), 100):
        fake_run.record_event(
            AttemptStarted(attempt_number=number, candidate_id=candidate_id, device_names=("a:0",))
        )
    assert get_labels_by_device(fake_run) == {"a:0": "2 jobs: [3] control"}
