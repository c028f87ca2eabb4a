"""Depth sources. Each yields uint8 maps: 255 is nearest, 1 is farthest and 0 is background."""
