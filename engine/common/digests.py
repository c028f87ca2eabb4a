"""Short content digests, for ids and file names. An export's pipeline has the same function."""

from engine.pipeline.checksums import compute_short_digest

__all__ = ["compute_short_digest"]
