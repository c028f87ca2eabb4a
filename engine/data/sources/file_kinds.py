"""Classifies files by name. An image can have any name that is not of another kind."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".lst", ".jsonl")
PACKED_SUFFIXES = (
    *(".rec", ".tfrecord", ".tfrecords", ".parquet", ".arrow", ".mdb", ".h5", ".hdf5", ".mat"),
    *(".npz", ".pkl", ".pkz", ".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"),
)
"""Archives and record files, which can hold many images."""
_NON_IMAGE_SUFFIXES = (
    *TABLE_SUFFIXES,
    *PACKED_SUFFIXES,
    *(".json", ".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".log", ".info", ".idx", ".bin"),
    *(".md", ".rst", ".pdf", ".htm", ".html", ".doc", ".docx", ".xls", ".xlsx", ".ods"),
    *(".py", ".ipynb", ".sh", ".pts", ".eye", ".cal", ".dat", ".npy", ".obj", ".ply", ".wrl"),
    *(".mp4", ".mov", ".avi", ".mkv", ".wav", ".aae", ".xmp"),
)
_NON_IMAGE_NAMES = {"readme", "license", "licence", "copying", "property"}


def may_be_image(file_name: str) -> bool:
    """Return False for documents, annotations, archives and videos, which decide no layout."""
    lowercase_name = file_name.lower()
    return not (lowercase_name.endswith(_NON_IMAGE_SUFFIXES) or lowercase_name in _NON_IMAGE_NAMES)
