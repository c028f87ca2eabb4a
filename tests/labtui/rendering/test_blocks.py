from engine.search.decisions import RoundOpened, create_proposal
from engine.search.tree import SearchTree
from labtui.rendering.blocks import render_blocks


def test_reduced_input_size_is_described(compact_reader):
    tree = compact_reader.state.tree
    candidate = tree.candidates["r1-resolution"]
    lines = [line.plain for line in render_blocks(tree, candidate, width=200)]
    assert f"{candidate.spec.input_size} px input" in lines


def test_confirmation_compares_costs_with_its_control(compact_reader):
    candidates = compact_reader.state.tree.candidates
    base = candidates["base"]
    proposals = (
        create_proposal("s1-found", None, candidates["r1-late-blocks"].spec, seed=1),
        create_proposal("s1-control", None, base.spec, seed=1, is_control=True),
    )
    tree = SearchTree()
    tree.apply_decision(RoundOpened(train_settings=base.train_settings, proposals=proposals))
    found_costs, control_costs = (
        render_blocks(tree, candidate, width=200)[-1].plain
        for candidate in tree.candidates.values()
    )
    assert "Mult-Adds -" in found_costs
    assert "vs base" not in control_costs
