"""Render the Pareto front of accuracy against cost as a table with a bar for each model."""

from rich.text import Text

from engine.common.text import format_millions
from engine.search.candidate import Candidate
from engine.search.tree import SearchTree
from labtui.formatting.status_text import format_short_label, is_confirmation
from labtui.rendering.meters import format_latency, render_bar

_LABEL_WIDTH = 14
_OTHER_COLUMNS_WIDTH = 32
"""The total width of everything in a row but its label, its latency and its bar."""
_LATENCY_WIDTH = 10
_MIN_BAR_WIDTH = 4
_MAX_BAR_WIDTH = 24


def render_pareto_front(tree: SearchTree, selected: Candidate, width: int) -> list[Text]:
    """Render the most expensive model first. Omit the bars if they do not fit in `width`."""
    if is_confirmation(tree):
        return [Text.assemble(("A confirmation has none. Open its search to export.", "dim"))]
    pareto_front = tree.pareto_front
    if not pareto_front:
        return [Text.assemble(("No model has finished training yet.", "dim"))]
    labels = {candidate: format_short_label(candidate, _LABEL_WIDTH) for candidate in pareto_front}
    label_width = max(_LABEL_WIDTH, *map(len, labels.values()))
    heading = f"  {'model':<{label_width}}{'val acc':>7}{'params':>11}{'Mult-Adds':>11}"
    latency_width = _LATENCY_WIDTH if pareto_front[0].latency_ms else 0
    if latency_width:
        heading += "latency".rjust(latency_width)
    lines = [Text.assemble((heading, "dim"))]
    bar_width = min(_MAX_BAR_WIDTH, width - label_width - _OTHER_COLUMNS_WIDTH - latency_width)
    max_cost = pareto_front[-1].cost
    for candidate in reversed(pareto_front):
        label = labels[candidate].ljust(label_width)
        line = _render_columns(candidate, label, latency_width, is_selected=candidate is selected)
        if bar_width >= _MIN_BAR_WIDTH:
            line.append(render_bar(candidate.cost / max_cost, bar_width, "blue"))
        lines.append(line)
    return [*lines, Text.assemble(("The best accuracy at each cost. e exports any.", "dim"))]


def _render_columns(
    candidate: Candidate, label: str, latency_width: int, *, is_selected: bool
) -> Text:
    cursor = "›" if is_selected else " "
    text = (
        f"{cursor} {label}{candidate.val_accuracy:7.2f}"
        f"{candidate.params:11,}{format_millions(candidate.madds):>11}"
        f"{format_latency(candidate).rjust(latency_width)} "
    )
    return Text.assemble((text, "bold cyan" if is_selected else ""))
