"""The journal's stored schema, and the conversion of decisions and messages to it."""

import json
from pathlib import Path

import pytest

from engine.models.spec import ModelSpec
from engine.runs.storage import events
from engine.runs.storage.conversion import convert_record, convert_to_decision, convert_to_event
from engine.search import decisions
from engine.settings.schema import TrainSettings
from engine.training.jobs import ScheduleSegment
from engine.training.metrics import EpochMetrics
from engine.training.results import ExecutionMode, ScoringResult

SCHEMA_FILE = Path(__file__).parents[3] / "fixtures/journal-schema.json"
SPEC = ModelSpec(input="rgb", width=1, size=32, classes=2)
PROPOSAL = decisions.create_proposal(
    "r1-3",
    "base",
    SPEC,
    is_control=True,
    seed=3,
    probe_specs=(SPEC,),
    layer_index=2,
    distils_parent=True,
)


def describe_type(schema, definitions):
    """Reduce a JSON schema to keys, types and defaults, with no class names or descriptions."""
    if "$ref" in schema:
        return describe_type(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "properties" in schema:
        return {
            key if key in schema.get("required", ()) else f"{key} = {field.get('default')!r}": (
                describe_type(field, definitions)
            )
            for key, field in schema["properties"].items()
        }
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("prefixItems")
    if options:
        return [describe_type(option, definitions) for option in options]
    element = schema.get("items") or schema.get("additionalProperties")
    if isinstance(element, dict):
        return {schema["type"]: describe_type(element, definitions)}
    return " | ".join(map(str, schema.get("enum", [schema.get("const", schema.get("type"))])))


def describe_journal():
    schema = events.JournalEntry.model_json_schema()
    return describe_type(schema, schema["$defs"])


def test_stored_schema_is_unchanged():
    """Before updating the file, see "Changing a stored format" in CONTRIBUTING.md."""
    assert describe_journal() == json.loads(SCHEMA_FILE.read_text())


def assert_all_fields_set(record):
    assert record.model_fields_set | {"type"} >= set(type(record).model_fields)


@pytest.mark.parametrize(
    "decision",
    [
        decisions.RoundOpened(
            train_settings=TrainSettings(seed=5),
            proposals=(PROPOSAL,),
            rung_fraction=0.5,
            segment=ScheduleSegment(first_epoch=1, total_epoch_count=9),
        ),
        decisions.CandidatesPruned(pruned_ids=("r1-3",)),
        decisions.RoundWon(winner_id="r1-3", parent_ids=("r1-5",)),
        decisions.SearchEnded(reason="done"),
    ],
)
def test_decision_survives_the_journal_with_every_field(decision):
    assert_all_fields_set(decision)
    assert_all_fields_set(PROPOSAL)
    line = events.JournalEntry(time=0, event=convert_to_event(decision)).model_dump_json()
    assert convert_to_decision(events.JournalEntry.model_validate_json(line).event) == decision


@pytest.mark.parametrize(
    ("message", "stored_type"),
    [
        (EpochMetrics(train_loss=1, val_loss=2, val_accuracy=3, threshold=4), events.StoredEpoch),
        (ExecutionMode(kernels="fused", cuda_graph=True), events.StoredExecutionMode),
        (
            ScoringResult(
                accuracy=1, misclassifications={2: 3}, unknown_percent=4, fixation_paths=[[(0, 1)]]
            ),
            events.StoredTestResult,
        ),
    ],
)
def test_worker_record_survives_the_journal_with_every_field(message, stored_type):
    assert_all_fields_set(message)
    stored = stored_type.model_validate_json(convert_record(message, stored_type).model_dump_json())
    assert convert_record(stored, type(message)) == message


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(describe_journal(), indent=1) + "\n")
