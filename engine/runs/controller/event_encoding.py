"""Encodes a candidate's scalars as a TensorBoard event file. Importing this loads numpy."""

import io
import itertools
from collections.abc import Iterator

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from engine.runs.controller.scalar_history import ScalarSeries

_FILE_VERSION = "brain.Event:2"


def encode_event_file(series: ScalarSeries) -> bytes:
    """Return the file's content. It is a prefix of any later content of the same revision."""
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in _iterate_events(series):
        writer.write(event.SerializeToString(deterministic=True))
    return buffer.getvalue()


def _iterate_events(series: ScalarSeries) -> Iterator[Event]:
    if not series.wall_times:
        return
    candidate = series.candidate
    start_time = next(iter(series.wall_times.values()))
    yield Event(wall_time=start_time, file_version=_FILE_VERSION)
    # This makes a running TensorBoard drop the steps that it has read from an earlier revision.
    yield Event(wall_time=start_time, session_log=SessionLog(status=SessionLog.START))
    description = (
        f"`{candidate.label}`: {candidate.spec.backbone} with {candidate.params:,} parameters and "
        f"{candidate.madds:,} Mult-Adds"
    )
    yield Event(wall_time=start_time, summary=text_pb("architecture", description))
    for (wall_time, step), scalars in itertools.groupby(
        series.wall_times, lambda scalar: (series.wall_times[scalar], scalar.step)
    ):
        event = Event(wall_time=wall_time, step=step)
        for scalar in scalars:
            event.summary.value.add(tag=scalar.tag, simple_value=scalar.value)
        yield event
