"""Measures the CPU time of the report's files and of TensorBoard's: python -m benchmarks.outputs

The runs are fake. The first one's times include importing the libraries that write each format.
"""

import contextlib
import time
from collections.abc import Iterator

from benchmarks import samples
from benchmarks.dashboard import FAKE_RUN_OPTIONS
from engine.reporting.chart_files import render_chart_files, render_svg
from engine.reporting.charts import draw_charts
from engine.runs.controller.tensorboard_writer import TensorBoardWriter
from engine.runs.storage.run_reader import RunReader
from tests.engine.reporting.simulated_run import build_best_model_report
from tests.support.fake_run import FakeRun


@contextlib.contextmanager
def print_cpu_time(label: str) -> Iterator[None]:
    start_time = time.process_time()
    yield
    print(f"  {label:<44}{time.process_time() - start_time:7.3f} s")


def time_outputs(run: FakeRun) -> None:
    report = build_best_model_report(RunReader.from_directory(run.run_directory))
    with print_cpu_time("the charts as SVG"):
        figures = draw_charts(report)
        for figure in figures.values():
            render_svg(figure)
    with print_cpu_time("then as PDF and PNG"):
        for name, figure in figures.items():
            render_chart_files(name, figure)
    writer = TensorBoardWriter(run.run_directory)
    with print_cpu_time("all TensorBoard events, as after a resume"):
        writer.update_files()
    run.finish_candidate(run.tree.open_candidates[0])
    with print_cpu_time("then those of one more candidate"):
        writer.update_files()


def main() -> None:
    for name, options in FAKE_RUN_OPTIONS.items():
        print(name)
        with samples.create_base_directory() as path, FakeRun(path / "runs", **options) as run:
            time_outputs(run)


if __name__ == "__main__":
    main()
