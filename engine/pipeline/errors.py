"""The exceptions of the pipeline."""


class UnusableImageError(Exception):
    """An image must be skipped. The message is the skip reason."""


class ExportError(Exception):
    """A file of an export is damaged or missing. The message names the file."""


class InputError(Exception):
    """A path that the caller gave cannot be used. The message names the path."""
