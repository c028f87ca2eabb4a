"""Describes how an export tells known people from strangers, in the report's words and table."""

from engine.common.text import format_millions
from engine.reporting.descriptions import SPLIT_NAMES
from engine.reporting.report_schema import (
    RecognitionRates,
    RecognitionReport,
    RecognizerName,
    ReportData,
    StrangerCount,
)
from engine.reporting.table_model import ReportTable
from engine.reporting.tables import format_accuracy, format_costs

_RECOGNIZER_NAMES = {
    "model": "Model alone",
    "verified": "Model + verifier",
    "verifier": "dlib alone",
}
_SOURCE_NAMES = {
    "strangers": "strangers",
    "known_people": "known people",
    "fixed": "fixed",
    "none": "none",
}


def get_rates(recognition: RecognitionReport, name: RecognizerName) -> RecognitionRates | None:
    return next((rates for rates in recognition["rates"] if rates["recognizer"] == name), None)


def get_exported_rates(recognition: RecognitionReport) -> RecognitionRates:
    rates = get_rates(recognition, recognition["exported"])
    assert rates
    return rates


def format_rejection(recognition: RecognitionReport) -> str:
    """State the export's rates for known people and for strangers."""
    rates = get_exported_rates(recognition)
    if rates["threshold"] is None:
        return (
            "The export has no verifier, and too few strangers for a threshold, so it gives only "
            "the nearest person and never a label. Set data.strangers to at least 40 photos of "
            "four other people, or include the verifier, and export again."
        )
    subject = (
        "With its verifier, the export" if recognition["exported"] == "verified" else "The export"
    )
    text = (
        f"{subject} identifies {rates['identified']:.1f} % of the "
        f"{SPLIT_NAMES[recognition['split']]} photos, and calls {rates['called_unknown']:.1f} % "
        "unknown."
    )
    interval = rates["strangers_named_interval"]
    if interval is None:
        return f"{text} Set data.strangers to measure how many strangers it names."
    return (
        f"{text} It names {rates['strangers_named']:.1f} % of "
        f"{_format_strangers(recognition['measured_strangers'])} who played no part in its "
        f"threshold (95 % interval {interval[0]:.1f} to {interval[1]:.1f} %; the target is "
        f"{100 * recognition['stranger_rate']:g} %)."
    )


def format_baseline(recognition: RecognitionReport) -> str:
    """Compare the model with the pretrained network, or return "" if that was not measured."""
    model_rates = get_rates(recognition, "model")
    baseline_rates = get_rates(recognition, "verifier")
    cost = recognition["verifier"]
    if not (model_rates and baseline_rates and cost):
        return ""
    text = (
        f"With no training, dlib's pretrained face network names {baseline_rates['accuracy']:.2f} "
        f"% of the same {SPLIT_NAMES[recognition['split']]} photos rightly, against "
        f"{model_rates['accuracy']:.2f} % for the model alone. It has "
        f"{cost['params']:,} parameters, and takes "
        f"{format_millions(cost['madds'])} Mult-Adds and {cost['latency_ms']:.1f} ms."
    )
    if baseline_rates["accuracy"] > model_rates["accuracy"]:
        text += " On these photos it is the more accurate of the two."
    return text


def format_method(recognition: RecognitionReport) -> str:
    text = (
        f"The export is the row “{_RECOGNIZER_NAMES[recognition['exported']]}”. "
        "Rank-1 is the share of known photos whose nearest person is right. Such a photo is "
        "identified if its score also reaches the threshold. A stranger's photo that reaches it "
        "is wrongly named."
    )
    if recognition["verifier"]:
        text += (
            " The verifier is dlib's pretrained face network. It selects the closest of the "
            "model's three likeliest people, and its score is 1 minus the distance to that "
            "person's centroid."
        )
    if not recognition["calibration_strangers"]["photos"]:
        return f"{text} There were no photos of strangers."
    return (
        f"{text} {_format_strangers(recognition['calibration_strangers'])} were set aside for "
        "calibrating thresholds, and the rates are measured on another "
        f"{_format_strangers(recognition['measured_strangers'])}. Photos of one stranger are "
        "alike, so with few people the rate is less certain than its interval."
    )


def create_recognition_table(report: ReportData, recognition: RecognitionReport) -> ReportTable:
    rows = []
    for rates in recognition["rates"]:
        name = rates["recognizer"]
        parts = [report["exported_model"]] if name != "verifier" else []
        costs = [*parts, *filter(None, [recognition["verifier"] if name != "model" else None])]
        rows.append(
            (
                _RECOGNIZER_NAMES[name],
                _SOURCE_NAMES[rates["threshold_source"]],
                format_accuracy(rates["accuracy"]),
                format_accuracy(rates["identified"]),
                format_accuracy(rates["strangers_named"]),
                *format_costs(
                    sum(cost["params"] for cost in costs), sum(cost["madds"] for cost in costs)
                ),
                f"{sum(cost['latency_ms'] for cost in costs):.1f}",
            )
        )
    headings = (
        *("Recogniser", "Threshold from", "Rank-1 %", "Identified %"),
        *("Strangers named %", "Parameters", "Mult-Adds", "Latency (ms)"),
    )
    names = [rates["recognizer"] for rates in recognition["rates"]]
    exported_index = names.index(recognition["exported"])
    return ReportTable(headings, rows, text_column_count=2, highlighted_row_index=exported_index)


def _format_strangers(count: StrangerCount) -> str:
    noun = "stranger" if count["people"] == 1 else "strangers"
    return f"{count['photos']:,} photos of {count['people']:,} {noun}"
