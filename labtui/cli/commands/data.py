"""The commands that manage a run's inputs: `init`, `prepare`, `clean` and `erase`."""

import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from engine.cluster.devices import get_default_devices
from engine.cluster.telemetry import read_gpus
from engine.common.errors import UserError
from engine.common.processes import count_usable_cores
from engine.data import dataset_report, preparation_client
from engine.data.store import DatasetStore, DataSummary
from engine.models.heads.definitions import get_unlabelled_path
from engine.runs.gpu_launcher import create_gpu_access
from engine.runs.operations import erasure, store_cleanup
from engine.settings.loading import load_settings
from engine.settings.schema import SETTINGS_FILE_NAME
from engine.settings.template import render_settings_template
from labtui.cli.commands.options import AssignmentsOption, SettingsFileOption, YesOption
from labtui.cli.terminal import print_escaped
from labtui.formatting.escaping import escape_control_characters
from labtui.formatting.status_text import format_data_summary


def write_settings_file(settings_file: SettingsFileOption = None) -> None:
    """Write a commented settings.toml for this machine."""
    settings_file = settings_file or Path(SETTINGS_FILE_NAME)
    if settings_file.exists():
        raise UserError(f"{settings_file} already exists. Edit it, or remove it first.")
    devices = get_default_devices(read_gpus(), count_usable_cores())
    settings_file.parent.mkdir(parents=True, exist_ok=True)
    settings_file.write_text(render_settings_template(devices), "utf-8")
    print_escaped(f"Wrote {settings_file}. Set data.path in it, then start with `labtui run NAME`.")


def prepare_data(
    settings_file: SettingsFileOption = None, assignments: AssignmentsOption = None
) -> None:
    """Find the faces and their depth in data.path. A run does this itself when needed."""
    settings = load_settings(settings_file, assignments)
    request = preparation_client.validate_and_fetch_inputs(settings, get_unlabelled_path(settings))
    request = request.model_copy(update={"gpu_access": create_gpu_access(settings)})
    summary = _prepare_with_progress(request)
    store = DatasetStore(summary.store)
    dataset = store.read_dataset(summary.dataset)
    print_escaped(format_data_summary(summary), *dataset_report.format_summary(dataset))
    warnings_file = store.get_warnings_file(summary.dataset)
    if warnings_file.stat().st_size:
        print_escaped(f"The full list: {warnings_file}")
    print_escaped(f"Contact sheet: {store.get_contact_sheet_file(summary.dataset)}")


def remove_unused_data(
    is_confirmed: YesOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Remove the prepared data that no run uses, here and on the listed servers."""
    settings = load_settings(settings_file, assignments)
    plans = store_cleanup.plan_cleanup(settings)
    for plan in plans:
        if plan.retention_reason:
            print_escaped(f"{plan.store.path} stays: {plan.retention_reason}")
    changed_plans = [plan for plan in plans if plan.has_changes]
    if changed_plans:
        print_escaped(*map(_format_store_plan, changed_plans))
        if not is_confirmed:
            typer.confirm("None of your runs uses these. Remove them?", abort=True)
    else:
        print_escaped(f"There is no unused prepared data in {settings.data.cache}.")
    # Without local changes too, as a server may have missed an earlier cleanup.
    result = store_cleanup.clean_stores(settings, [plan.store for plan in changed_plans])
    if changed_plans:
        print(f"Freed {result.freed_bytes / 1e6:,.1f} MB on this machine.")
    _raise_failures(result.failures)


def erase_person(
    person: Annotated[str, typer.Argument(metavar="PERSON", help="The label, as in the report.")],
    is_confirmed: YesOption = False,
    settings_file: SettingsFileOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Delete the runs and prepared data that hold a person, here and on every server."""
    settings = load_settings(settings_file, assignments)
    plan = erasure.plan_erasure(person, settings)
    if plan.runs or plan.has_crops:
        print_escaped(f"These hold {plan.person}:", *_format_erased_items(plan))
    else:
        print_escaped(f"No run or prepared data of this project holds {plan.person}.")
    if retained_items := list(_format_retained_items(plan)):
        print_escaped("labtui does not change these. Remove them yourself:", *retained_items)
    if (plan.runs or plan.has_crops) and not is_confirmed:
        run_names = [f"the run {directory.name}" for directory in plan.runs]
        items = [*run_names, *([f"the crops of {plan.person}"] if plan.has_crops else [])]
        prompt = escape_control_characters(f"Permanently delete {', '.join(items)}?")
        typer.confirm(prompt, abort=True)
    _raise_failures(erasure.erase_person(plan, settings))
    if plan.runs or plan.has_crops:
        print_escaped(f"Erased {plan.person} from this project's runs and prepared data.")
    if plan.other_runs:
        print_escaped("The crops that the runs of other projects use remain.")


def _format_store_plan(plan: store_cleanup.StorePlan) -> str:
    description = f"{plan.freed_bytes / 1e6:10,.1f} MB  {plan.store.path}, made from {plan.source}"
    if plan.is_removed or not plan.purge:
        return description
    return (
        f"{description}: only its unused datasets, "
        f"and the data of {plan.purge.image_count:,} deleted or replaced photos"
    )


def _format_erased_items(plan: erasure.ErasurePlan) -> Iterator[str]:
    yield from (f"  run       {directory.path}" for directory in plan.runs)
    yield from (
        f"  store     {item.store.path}: {item.image_count:,} photos" for item in plan.stores
    )
    for path, crop_count in plan.stranger_counts.items():
        yield f"  store     {path}: {crop_count:,} photos, as a stranger"
    yield from (f"  server    {name}" for name in plan.server_names)


def _format_retained_items(plan: erasure.ErasurePlan) -> Iterator[str]:
    for directory, file_count in plan.photo_counts.items():
        yield f"  photos    {directory}: {file_count:,} files, which the next run would use"
    yield from (f"  copy      {file}" for file in plan.copies)
    yield from (f"  manifest  {file}" for file in plan.manifests)
    yield from (f"  export    {directory}" for directory in plan.exports)
    for run in plan.other_runs:
        yield f"  run       {run.path}: of another project, so erase from there"


def _raise_failures(failures: list[str]) -> None:
    if failures:
        raise UserError(" ".join(failures))


def _prepare_with_progress(request: preparation_client.PreparationRequest) -> DataSummary:
    """Prepare a dataset. Show a progress bar on a terminal, else print a line per 10 %."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    printed_deciles: set[int] = set()
    with Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as progress_bar:
        task_id = progress_bar.add_task("Preparing", total=None)

        def report_progress(progress: preparation_client.PreparationProgress) -> None:
            progress_bar.update(task_id, completed=progress.done, total=progress.total)
            decile = 10 * progress.done // max(1, progress.total)
            if progress_bar.disable and decile not in printed_deciles:
                printed_deciles.add(decile)
                print(f"{progress.done:,} of {progress.total:,} photos", flush=True)

        return asyncio.run(preparation_client.prepare_dataset(request, report_progress))
