"""Builds the output of `labtui status --json` and `labtui queue --json`."""

from typing import cast

from engine.data.store import DataSummary
from engine.reporting.command_schema import (
    CandidateStatus,
    DatasetStatus,
    QueueStatus,
    RoundStatus,
    RunStatus,
    TimeLeftStatus,
)
from engine.reporting.report_schema import ScoringStatus, SpecData
from engine.runs.storage.live_status import TimeLeft
from engine.runs.storage.run_reader import RunReader
from engine.search.candidate import Candidate
from engine.search.tree import SearchRound


def build_run_status(reader: RunReader) -> RunStatus:
    state = reader.state
    best = state.tree.result
    time_left = reader.live_status.time_left
    execution_modes = (candidate.execution_mode for candidate in state.tree.candidates.values())
    return {
        "name": reader.directory.name,
        "state": reader.phase,
        "end_reason": state.end_reason,
        "pid": reader.pid,
        "folder": str(reader.directory.path),
        "mode": state.placement.mode if state.placement else None,
        "kernels": sorted({mode.kernels for mode in execution_modes if mode}),
        "seconds": round(reader.elapsed_seconds, 1),
        "seconds_left": _build_time_left_status(time_left) if time_left else None,
        "waiting_for": reader.live_status.waiting_for,
        "servers": [server.to_json() for server in reader.servers],
        "released": list(map(str, reader.directory.read_requests().released)),
        "data": _build_dataset_status(state.data) if state.data else None,
        "rounds": list(map(_build_round_status, state.tree.rounds)),
        "best": build_candidate_status(best) if best else None,
        "front": [model.id for model in state.tree.pareto_front],
        "extensions": state.tree.extension_count,
        "test_scorings": list_test_scorings(reader),
    }


def build_queue_status(reader: RunReader, position: int | None) -> QueueStatus:
    state = reader.state
    return {
        "position": position,
        "name": reader.directory.name,
        "state": reader.phase,
        "sweep": state.queue_entry.sweep if state.queue_entry else None,
        "host": state.placement.host if state.placement else None,
        "folder": str(reader.directory.path),
    }


def list_test_scorings(reader: RunReader) -> list[ScoringStatus]:
    return [
        {"run": reader.directory.name, "round": item.round_number, "models": [*item.candidate_ids]}
        for item in reader.state.test_scorings.values()
    ]


def build_candidate_status(candidate: Candidate) -> CandidateStatus:
    execution_mode = candidate.execution_mode
    # The probes have no ratios until the candidate has finished.
    probe_ratios = zip(candidate.probe_specs, candidate.score_ratios, strict=False)
    return {
        "id": candidate.id,
        "config": candidate.config,
        "label": candidate.label,
        "spec": cast(SpecData, candidate.spec.model_dump(mode="json")),
        "parent": candidate.parent_id,
        "control": candidate.is_control,
        "state": candidate.state,
        "error": candidate.error,
        "epochs": candidate.epoch_count,
        "step": candidate.step,
        "val_accuracy": candidate.val_accuracy,
        "test_accuracy": candidate.test_result.accuracy if candidate.test_result else None,
        "params": candidate.params,
        "madds": candidate.madds,
        "devices": list(candidate.device_names),
        "images_per_s": candidate.images_per_s,
        "kernels": execution_mode.kernels if execution_mode else None,
        "cuda_graph": execution_mode.cuda_graph if execution_mode else None,
        "score_ratios": {spec.config: ratio for spec, ratio in probe_ratios},
        "search_latency_ms": candidate.latency_ms,
    }


def _build_time_left_status(time_left: TimeLeft) -> TimeLeftStatus:
    return {"least": time_left.min_seconds, "most": time_left.max_seconds}


def _build_dataset_status(data: DataSummary) -> DatasetStatus:
    return {
        "images": data.image_count,
        "classes": len(data.labels),
        "test": data.test_count,
        "fingerprint": data.fingerprint,
        "skipped": data.skipped,
        "train": data.train,
        "val": data.val,
        "misfiled": data.misfiled,
        "straddling": data.straddling,
    }


def _build_round_status(search_round: SearchRound) -> RoundStatus:
    return {
        "round": search_round.number,
        "winner": search_round.winner.id if search_round.winner else None,
        "candidates": list(map(build_candidate_status, search_round.candidates)),
    }
