"""States how often the test split has been scored."""

from engine.reporting.report_schema import ReportData, ScoringStatus


def format_test_scorings(report: ReportData) -> str:
    """Return one sentence with the number of scorings, and the occasion of each."""
    scorings = report["test_scorings"]
    if not scorings:
        return "The test photos have not been scored."
    frequency = {1: "once", 2: "twice"}.get(len(scorings), f"{len(scorings)} times")
    details = "; ".join(_format_scoring(scoring, report["name"]) for scoring in scorings)
    return f"The test photos have been scored {frequency}: {details}."


def format_extension_caveat(report: ReportData) -> str:
    """Return the summary's paragraph on an extension after a scoring, or "" if there was none."""
    if not (report["extensions"] and report["test_scorings"]):
        return ""
    return (
        f"This search was extended. {format_test_scorings(report)} If test scores influenced the "
        "decision to extend it or to end it, the test accuracies here are optimistic."
    )


def _format_scoring(scoring: ScoringStatus, run_name: str) -> str:
    model_count = len(scoring["models"])
    noun = "model" if model_count == 1 else "models"
    is_own = scoring["run"] == run_name
    occasion = f"at round {scoring['round']}" if is_own else "in the confirmation"
    return f"{model_count:,} {noun} {occasion}"
