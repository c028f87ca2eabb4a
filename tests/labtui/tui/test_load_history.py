from labtui.tui.load_history import LoadHistory


def test_history_has_the_means_of_closed_buckets_and_none_for_gaps(fake_run):
    history = LoadHistory()
    for timestamp, utilization in ((0, 20), (9, 40), (10, 100), (30, 0)):
        server = fake_run.create_server_snapshot("server1", utilisation=utilization)
        history.record_samples([server], timestamp)
    assert list(history["server1:0"]) == [30, 100, None]
