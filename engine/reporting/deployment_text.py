"""Describes the exported files in the report: their precision, size and latency."""

from engine.reporting.descriptions import SPLIT_NAMES
from engine.reporting.report_schema import DeploymentReport
from engine.reporting.table_model import ReportTable, format_number


def format_precision(deployment: DeploymentReport) -> str:
    """Compare the file with float32, or return "" if it is in float32."""
    score = deployment["score"]
    if score is None:
        return ""
    measure = "scores" if score["called_unknown"] is not None else "finds the fp32 embedding of"
    return (
        f"The exported file is in {deployment['precision']}, and takes "
        f"{deployment['model_bytes'] / 1e6:.2f} MB. Of {score['photos']:,} "
        f"{SPLIT_NAMES[score['split']]} photos it {measure} {score['accuracy']:.2f} %, against "
        f"{score['fp32_accuracy']:.2f} % in fp32."
    )


def format_latency_method(deployment: DeploymentReport) -> str:
    text = (
        "Each latency is the least CPU time of several runs in onnxruntime, on one core of the "
        "machine that exported. The whole pipeline runs every stage from a photo's file to the "
        "networks' outputs, on the export's reference sample."
    )
    if deployment["batch_size"]:
        text += f" The model always runs a batch of {deployment['batch_size']:,}."
    if deployment["batch_size"] or deployment["score"]:
        text += " The latency of any other architecture in this report is for one crop in fp32."
    return text


def create_deployment_table(deployment: DeploymentReport) -> ReportTable:
    parts = (
        (
            f"model.onnx, in {deployment['precision']}",
            deployment["model_bytes"],
            deployment["latency_ms"],
        ),
        ("Whole pipeline", deployment["pipeline_bytes"], deployment["pipeline_latency_ms"]),
    )
    rows = [
        (name, format_number(size / 1e6, ".2f"), format_number(latency, ".2f"))
        for name, size, latency in parts
    ]
    return ReportTable(("Part", "ONNX size (MB)", "Latency (ms)"), rows, text_column_count=1)
