"""Reads a run's event files with TensorBoard's own reader."""

from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer


def read_scalars(run_directory):
    """Return the (step, value) pairs by candidate and tag. Any duplicate step is retained."""
    multiplexer = EventMultiplexer(purge_orphaned_data=False)
    multiplexer.AddRunsFromDirectory(str(run_directory.path / "tensorboard")).Reload()
    return {
        candidate_id: {
            tag: [(event.step, event.value) for event in multiplexer.Scalars(candidate_id, tag)]
            for tag in tags["scalars"]
        }
        for candidate_id, tags in multiplexer.Runs().items()
    }
