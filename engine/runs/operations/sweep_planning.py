"""Expand `--vary` lists into named combinations, and decide which runs may share the devices."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from engine.common.errors import UserError
from engine.provisioning.server_info import ServerInfo, get_server_devices
from engine.runs.operations.creation import RUN_NAME_PATTERN
from engine.settings.loading import parse_overrides
from engine.settings.resolved import ResolvedSettings
from engine.settings.schema import Settings

MAX_SWEEP_RUN_COUNT = 500

_EXAMPLE = """as in --vary 'model.input=["rgb","rgb+d"]'"""


class Combination(NamedTuple):
    run_name: str
    values: dict[str, Any]
    """By dotted key."""

    def __str__(self) -> str:
        return ", ".join(
            f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"
            for key, value in self.values.items()
        )


def parse_variations(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Parse each `section.key=[value, ...]`, and return the lists by dotted key."""
    variations: dict[str, list[Any]] = {}
    for text in texts:
        key, _, list_text = (part.strip() for part in text.partition("="))
        # Under this key, a list of paths stays a list. They are resolved with each combination.
        values = parse_overrides([f"--vary={list_text}"])["--vary"]
        if not (re.fullmatch(r"\w+(\.\w+)?", key) and isinstance(values, list) and values):
            raise UserError(
                f"--vary needs a setting and a list of its values, {_EXAMPLE}, not {text!r}."
            )
        if key in variations:
            raise UserError(f"--vary has {key} twice. Put all its values in one list.")
        if key == "runs":
            raise UserError("--vary cannot change runs: a sweep's runs are in one directory.")
        variations[key] = values
    if not variations:
        raise UserError(f"A sweep needs a setting to vary, {_EXAMPLE}.")
    return variations


def list_combinations(sweep_name: str, variations: dict[str, list[Any]]) -> list[Combination]:
    """Return the product of the lists, in which the last varies fastest.

    A run is named after its values. If that fails for any run, all are numbered instead.
    """
    run_count = math.prod(map(len, variations.values()))
    if run_count > MAX_SWEEP_RUN_COUNT:
        raise UserError(
            f"The lists of --vary make {run_count:,} runs. A sweep has up to {MAX_SWEEP_RUN_COUNT}."
        )
    tables = [
        dict(zip(variations, values, strict=True))
        for values in itertools.product(*variations.values())
    ]
    names = [
        "-".join([sweep_name, *itertools.starmap(_format_name_part, table.items())])
        for table in tables
    ]
    if len(set(names)) < run_count or not all(map(RUN_NAME_PATTERN.fullmatch, names)):
        digit_count = len(str(run_count))
        names = [f"{sweep_name}-{number:0{digit_count}}" for number in range(1, run_count + 1)]
    return list(map(Combination, names, tables))


def list_shared_slots(settings: Settings, server_infos: Sequence[ServerInfo]) -> tuple[str, ...]:
    """Return a server's name for each device on which a run of a sweep may train beside others.

    Return none if the run must have all devices. The size of a DDP group, and so the result,
    depends on how many are free. A search takes any number, which only the locks of GPUs limit.
    With Slurm, each run would request all allocations.
    """
    servers = settings.effective_servers
    if settings.search.mode != "concurrent" or any(server.slurm for server in servers):
        return ()
    device_ids = [
        device.id
        for server, info in zip(servers, server_infos, strict=True)
        for device in get_server_devices(server, info)
    ]
    if settings.search.strategy != "single" and any(item.type == "cpu" for item in device_ids):
        return ()
    return tuple(sorted(device_id.server_name for device_id in device_ids))


def plan_sharing(
    settings: ResolvedSettings, server_infos: Sequence[ServerInfo], *, has_base_threads: bool
) -> tuple[ResolvedSettings, tuple[str, ...]]:
    """Return a new run's settings and shared slots. It takes one slot's part of the resources.

    `has_base_threads` says whether the operator has set `train.base_threads`.
    """
    shared_slots = list_shared_slots(settings, server_infos)
    server, *other_servers = settings.effective_servers
    mode = settings.search.mode
    is_single = settings.search.strategy == "single"
    if is_single and mode == "concurrent" and server.slurm and not other_servers:
        shared_slots = (server.name,) * server.allocations
        servers = (server.model_copy(update={"allocations": 1}),)
        settings = settings.with_placement(servers, mode)
    if is_single and mode != "hybrid" and not has_base_threads:
        # By default, a model on one CPU slot takes the cores of all. DDP ignores this setting.
        train = settings.train.model_copy(update={"base_threads": settings.train.threads})
        settings = settings.model_copy(update={"train": train})
    return settings, shared_slots


def _format_name_part(dotted_key: str, value: Any) -> str:
    """Return a string as it is, and any other value after its key, as in `seed0`."""
    if isinstance(value, str):
        return value
    key = dotted_key.rpartition(".")[2]
    if isinstance(value, list):
        return key + ".".join(map(str, value))
    return f"{key}.{str(value).lower()}" if isinstance(value, bool) else f"{key}{value}"
