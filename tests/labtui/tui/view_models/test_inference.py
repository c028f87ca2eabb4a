from labtui.tui.view_models.inference import InferenceViewModel


def test_paths_cannot_be_read_as_options(workspace):
    view_model = InferenceViewModel("predict", None, ["--set=data.size=64"])
    assert view_model.build_arguments("model", "--json", "a b") == [
        "predict",
        "model",
        str(workspace.path / "--json"),
        "--annotate=a b",
    ]
