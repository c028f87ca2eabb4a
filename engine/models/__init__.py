"""Architectures as data, the modules built from them, and weight transfer."""
