"""Render a candidate's network as a diagram of its blocks, followed by its size."""

import functools
import itertools
import textwrap
from typing import NamedTuple

from rich.text import Text

from engine.common.text import format_millions
from engine.models.block_plan import BlockPlan
from engine.models.spec import ModelSpec
from engine.search.candidate import Candidate
from engine.search.tree import SearchTree
from labtui.formatting.status_text import is_confirmation
from labtui.rendering.meters import format_latency

_BLOCK_WIDTH = 3
_REPLICA_LEGEND = "+ replica of the previous block   ++ new this round"
_CHANGE_LEGEND = "+ added   ++ new this round   ▀▀ changed this round"


class _BlockSymbol(NamedTuple):
    glyph: str
    caption: str
    style: str


def render_blocks(tree: SearchTree, candidate: Candidate, width: int) -> list[Text]:
    """Render the blocks of `candidate`, and highlight those that differ from its parent's."""
    parent = tree.candidates.get(candidate.parent_id or "", candidate)
    diagram_lines = _render_diagram(candidate.spec, parent.spec, width)
    change_lines = [
        Text.assemble((line, "dim")) for line in textwrap.wrap(_format_changes(candidate), width)
    ]
    cost_lines = _render_costs(candidate, _get_base_candidate(tree))
    joined_costs = Text("   ").join(cost_lines)
    if len(joined_costs) <= width:
        cost_lines = [joined_costs]
    return [*diagram_lines, *change_lines, *cost_lines]


def _get_base_candidate(tree: SearchTree) -> Candidate:
    """In a confirmation, `tree.base` has the found architecture, and the controls the base one."""
    if is_confirmation(tree):
        return next(candidate for candidate in tree.candidates.values() if candidate.is_control)
    return tree.base


@functools.lru_cache(maxsize=16)
def _render_diagram(spec: ModelSpec, parent_spec: ModelSpec, width: int) -> list[Text]:
    parent_blocks = {block.id: block for block in parent_spec.get_blocks()}
    symbols = [_select_symbol(block, parent_blocks.get(block.id)) for block in spec.get_blocks()]
    lines = []
    for row in itertools.batched(symbols, max(1, width // _BLOCK_WIDTH)):
        glyphs = [(symbol.glyph.ljust(_BLOCK_WIDTH), symbol.style) for symbol in row]
        captions = [(symbol.caption.ljust(_BLOCK_WIDTH), symbol.style) for symbol in row]
        lines += [Text.assemble(*glyphs), Text.assemble(*captions)]
    return lines + [Text.assemble((line, "dim")) for line in _format_legend(spec, width)]


def _select_symbol(block: BlockPlan, parent_block: BlockPlan | None) -> _BlockSymbol:
    if parent_block is None:
        return _BlockSymbol("██", "++", "bold green")
    if block.id.kind in ("replica", "appended"):  # added in an earlier round
        return _BlockSymbol("██", "+", "yellow")
    caption = "D" if block.id.kind == "depth_stem" else str(block.id)
    if block == parent_block:
        return _BlockSymbol("▄▄", caption, "blue")
    return _BlockSymbol("▀▀", caption, "bold green")


def _format_legend(spec: ModelSpec, width: int) -> list[str]:
    if spec.changes:
        return textwrap.wrap(_CHANGE_LEGEND, width)
    return [_REPLICA_LEGEND] if spec.replicas else []


def _format_changes(candidate: Candidate) -> str:
    """Describe the changes by stage, and then the input size if the search has reduced it."""
    spec = candidate.spec
    changes = sorted(spec.stage_changes, key=lambda change: change.stage)
    descriptions = [change.description for change in changes]
    if spec.resolution != candidate.base_resolution:
        descriptions.append(f"{spec.input_size} px input")
    return "; ".join(descriptions)


def _render_costs(candidate: Candidate, base: Candidate) -> list[Text]:
    parameters = Text.assemble(
        (f"{candidate.params:,}", "bold"),
        " parameters",
        (_format_growth(candidate.params, base.params), "dim"),
    )
    mult_adds = Text.assemble(
        (format_millions(candidate.madds), "bold"),
        " Mult-Adds",
        (_format_growth(candidate.madds, base.madds), "dim"),
    )
    if candidate.latency_ms is None or base.latency_ms is None:
        return [parameters, mult_adds]
    latency = Text.assemble(
        (format_latency(candidate), "bold"),
        " latency",
        (_format_growth(candidate.latency_ms, base.latency_ms), "dim"),
        (", over the budget" if candidate.exceeds_max_latency else "", "yellow"),
    )
    return [parameters, mult_adds, latency]


def _format_growth(value: float, base_value: float) -> str:
    return "" if value == base_value else f" {value / base_value - 1:+.1%} vs base"
