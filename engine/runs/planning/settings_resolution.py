"""Resolve the defaults that depend on the devices with which a run starts."""

from collections import Counter
from collections.abc import Sequence

from engine.provisioning.server_info import ServerInfo, get_server_devices
from engine.search.registry import create_strategy
from engine.settings.resolved import ResolvedSettings
from engine.settings.schema import Settings


def resolve_settings(settings: Settings, server_infos: Sequence[ServerInfo]) -> ResolvedSettings:
    """Fill in the defaults, given a `ServerInfo` for each of `settings.effective_servers`.

    Results depend on these values, so a run keeps them whatever devices it later has.
    """
    cpu_slot_counts: Counter[tuple[str, int]] = Counter()  # by machine id and core count
    for server, info in zip(settings.effective_servers, server_infos, strict=True):
        devices = get_server_devices(server, info)
        machine = info.network.machine_id, info.core_count
        cpu_slot_counts.update(machine for device in devices if device.id.type == "cpu")
    machines = [(cores, slots) for (_, cores), slots in cpu_slot_counts.items()]

    cores_per_slot = min((cores // slots for cores, slots in machines), default=1)
    thread_count = settings.train.threads or max(1, cores_per_slot)
    # The base model trains alone, so it can use the threads of all slots on its machine.
    machine_thread_count = min(
        (min(cores, thread_count * slots) for cores, slots in machines), default=1
    )
    base_thread_count = settings.train.base_threads or max(thread_count, machine_thread_count)

    table = settings.model_dump()
    table["data"]["faces"] = settings.data.has_faces
    table["model"]["head"] = settings.effective_head
    table["train"] |= {"threads": thread_count, "base_threads": base_thread_count}
    table["search"] |= create_strategy(settings, class_count=2).resolve_defaults()
    return ResolvedSettings.model_validate(table)
