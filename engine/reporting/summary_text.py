"""Formats the summary that opens the report, from the report's data alone."""

from engine.models.heads.definitions import HEADS
from engine.reporting.descriptions import (
    format_best_backbone,
    format_budget_and_base,
    format_model_cost,
    format_model_name,
)
from engine.reporting.recognition_text import format_baseline, format_rejection
from engine.reporting.report_queries import (
    get_search_description,
    index_candidates,
    is_pretraining,
    is_ranked_by_latency,
)
from engine.reporting.report_schema import (
    ConfidenceInterval,
    ConfirmationResult,
    ControlComparison,
    ReportData,
)
from engine.reporting.scoring_text import format_extension_caveat

_VERDICT_TEMPLATES = {
    "gain": "{cause} helped.",
    "loss": "{cause} did harm.",
    "noise": "no gain from {cause} was shown.",
}


def format_summary(report: ReportData) -> list[str]:
    """Return the summary's paragraphs."""
    if is_pretraining(report):
        return _format_pretraining(report)
    is_search = get_search_description(report).is_architecture_search
    confirmation = report["confirmation"]
    recognition = report["recognition"]
    paragraphs = [
        _format_exported_model(report),
        _format_best_model(report),
        _format_head(report),
        _format_control(report) if is_search else "",
        format_confirmation(confirmation) if confirmation else "",
        format_extension_caveat(report),
        _format_cheapest_model(report) if is_search else "",
        format_budget_and_base(report),
        format_rejection(recognition) if recognition else _format_unknown_rate(report),
        format_baseline(recognition) if recognition else "",
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def format_confirmation(result: ConfirmationResult) -> str:
    verdict = _VERDICT_TEMPLATES[result["verdict"]].format(cause=result["cause"]).capitalize()
    return (
        f"{verdict} Trained afresh for {result['epochs']} epochs with each of "
        f"{len(result['seeds'])} seeds, {result['config']} averaged {result['found']:.2f} % on "
        f"the test photos and the base architecture {result['control']:.2f} %: "
        f"{result['gain']:+.2f} points (95 % interval over seeds and photos "
        f"{_format_gain_interval(result['interval'])})."
    )


def _format_pretraining(report: ReportData) -> list[str]:
    best = report["best"]
    data = report["data"]
    is_tested = best["test_accuracy"] is not None
    accuracy = best["test_accuracy"] if is_tested else best["val_accuracy"]
    image_count = data["test"] if is_tested else data["val"]
    # A batch holds two views of each image, and a view is matched against all the others.
    choice_count = 2 * min(report["settings"]["train"]["batch_size"], image_count) - 1
    view = "view" if best["spec"]["view"] == "whole" else "fixation"
    return [
        f"This {best['spec']['backbone']} learned from {data['train']:,} photos with no labels. "
        f"Given one distorted {view} of a photo that it has not seen, it finds the other among up "
        f"to {choice_count} in {accuracy:.2f} % of {image_count:,} photos. It has "
        f"{format_model_cost(best)}, with a projection head that only pretraining uses.",
        "It names no one. To start a search from it, set model.pretrained to this export.",
    ]


def _format_exported_model(report: ReportData) -> str:
    """Describe the exported model, or return "" if it is the best model."""
    model = report["exported_model"]
    if model["id"] == report["best"]["id"]:
        return ""
    return (
        f"The model exported with this report is not the best, but "
        f"{format_model_name(model, report)}. It scored {model['val_accuracy']:.2f} % on the "
        "validation photos."
    )


def _format_best_model(report: ReportData) -> str:
    best = report["best"]
    qualifier = "" if report["state"] == "finished" else " so far"
    accuracy = _format_best_accuracy(report)
    backbone = format_best_backbone(report)
    cost = format_model_cost(best)
    if len(index_candidates(report)) == 1 and not best["spec"]["replicas"]:
        return f"The model{qualifier} is {backbone}. {accuracy} It has {cost}."
    name = format_model_name(best, report)
    return f"The best model{qualifier} is {name}. {accuracy} It is {backbone}, and has {cost}."


def _format_best_accuracy(report: ReportData) -> str:
    best = report["best"]
    data = report["data"]
    if best["test_interval"] is None:
        return (
            f"It names {best['val_accuracy']:.2f} % of the {data['val']:,} validation photos "
            "rightly. Those chose it, so that is optimistic; the test photos are scored when a run "
            "ends."
        )
    lower_bound, upper_bound = best["test_interval"]
    return (
        f"It names {best['test_accuracy']:.2f} % of {data['test']:,} test photos rightly "
        f"(95 % interval {lower_bound:.1f} to {upper_bound:.1f} %), or "
        f"{best['balanced_accuracy']:.2f} % with each person weighted equally."
    )


def _format_head(report: ReportData) -> str:
    """Describe the best model's head, or return "" for the plain classifier."""
    spec = report["best"]["spec"]
    text = HEADS[spec["head"]].format_summary(spec["view"], spec["fixations"]) or ""
    accuracy = report["without_saccades"]
    if accuracy is not None:
        text += f" With random ones, it named {accuracy:.2f} % of the test photos rightly."
    return text


def _format_control(report: ReportData) -> str:
    """Describe the comparison with the control, or why there is none."""
    if report["comparison"]:
        return _format_comparison(report["comparison"], report)
    if report["state"] != "finished" and report["settings"]["search"]["control"]:
        return "It is compared with an equally trained control when the search ends."
    description = get_search_description(report)
    configs = {candidate["config"] for candidate in index_candidates(report).values()}
    if description.unmodified_text and len(configs) == 1:
        return description.unmodified_text
    return (
        f"No control was scored, so this search cannot tell a gain from {description.gain_cause} "
        "from a gain from training longer."
    )


def _format_comparison(comparison: ControlComparison, report: ReportData) -> str:
    subject = f"The last winner, {comparison['config']},"
    if comparison["winner"] == report["best"]["id"]:
        subject = "It"
    elif comparison["winner"] == report["cheapest"]["id"] and is_ranked_by_latency(report):
        subject = f"The fastest model within noise of it, {comparison['config']},"
    sentences = [
        f"{subject} scored {comparison['winner_test_accuracy']:.2f} % on the test photos, and the "
        f"equally trained control {comparison['control_test_accuracy']:.2f} %: "
        f"{comparison['gain']:+.2f} points (paired 95 % interval "
        f"{_format_gain_interval(comparison['interval'])})."
    ]
    lower_bound, upper_bound = comparison["interval"]
    if lower_bound <= 0 <= upper_bound:
        sentences.append("That is within noise.")
    else:
        sentences.append(
            "The choice of photos does not explain that, but the choice of seed could."
        )
    if not report["confirmation"]:
        cause = get_search_description(report).gain_cause
        sentences.append(f"Only “labtui confirm {report['name']}” can tell whether {cause} helped.")
    return " ".join(sentences)


def _format_cheapest_model(report: ReportData) -> str:
    best = report["best"]
    cheapest = report["cheapest"]
    cheaper, cheapest_word = (
        ("faster", "fastest") if is_ranked_by_latency(report) else ("cheaper", "cheapest")
    )
    speed_up = ""
    base_ms = index_candidates(report)["base"]["search_latency_ms"]
    cheapest_ms = cheapest["search_latency_ms"]
    if base_ms and cheapest_ms and cheapest_ms != base_ms:
        ratio = base_ms / cheapest_ms
        subject = "the best" if cheapest["id"] == best["id"] else "it"
        speed_up = f" Timed side by side, {subject} is {ratio:.2f} times as fast as the base model."
    if cheapest["id"] == best["id"]:
        return f"No {cheaper} model that the search kept is within noise of the best.{speed_up}"
    return (
        f"The {cheapest_word} model within noise of the best is "
        f"{format_model_name(cheapest, report)}. "
        f"It scored {cheapest['val_accuracy']:.2f} % on the validation photos against "
        f"{best['val_accuracy']:.2f} %. It has {format_model_cost(cheapest)}.{speed_up} "
        f"Export it with “--model {cheapest['id']}”."
    )


def _format_unknown_rate(report: ReportData) -> str:
    """State how often the exported model answers "unknown", or return "" if not measured."""
    unknown_percent = report["exported_model"]["called_unknown"]
    if unknown_percent is None:
        return ""
    return (
        "Accuracy counts the nearest person. To turn strangers away, the exported model answers "
        f"“unknown” when in doubt, as it does for {unknown_percent:.1f} % of the test photos."
    )


def _format_gain_interval(interval: ConfidenceInterval) -> str:
    lower_bound, upper_bound = interval
    return f"{lower_bound:+.1f} to {upper_bound:+.1f}"
