"""Scores an export on labelled photos and on pairs of photos, and draws the results."""
