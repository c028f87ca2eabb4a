from engine.reporting.timeline import compute_busy_seconds, split_into_rows

SPANS = [
    {"device": "a:0", "candidate": str(index), "start": start, "end": end}
    for index, (start, end) in enumerate([(0, 10), (10, 40), (10, 20), (25, 30), (50, 55)])
]


def test_shared_time_counts_once():
    assert compute_busy_seconds(SPANS) == 45


def test_overlapping_spans_get_separate_rows():
    rows = [[span["candidate"] for span in row] for row in split_into_rows(SPANS)]
    assert rows == [["0", "1", "4"], ["2", "3"]]
