from labtui.rendering.tree import TreeRow, render_tree_row


def test_child_of_compact_search_is_named_by_its_reduction(compact_reader):
    candidate = compact_reader.state.tree.candidates["r2-early-blocks"]
    assert " early-blocks " in render_tree_row(compact_reader, TreeRow(2, candidate)).plain
    assert "from late-channels" in render_tree_row(compact_reader, TreeRow(2)).plain


def test_collapsed_round_of_compact_search_has_its_winners_latency(compact_reader):
    line = render_tree_row(compact_reader, TreeRow(1), is_expanded=False).plain
    assert "★ late-channels" in line
    assert line.endswith(" ms · control 79.00")
