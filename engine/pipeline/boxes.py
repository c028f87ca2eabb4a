"""Operations on arrays of boxes, whose rows are (left, top, right, bottom)."""

import numpy as np

# Limits the overlap matrix of non-maximum suppression to this many rows.
_SUPPRESSION_BLOCK_SIZE = 128


def suppress_overlaps(
    boxes: np.ndarray,
    scores: np.ndarray,
    max_overlap: float,
    *,
    is_nested: bool = False,
    group_ids: np.ndarray | None = None,
) -> np.ndarray:
    """Return the indices that greedy non-maximum suppression keeps, by descending score.

    The overlap is the intersection over the union, or with `is_nested` over the smaller box. With
    `group_ids`, a box suppresses only those of its own group.
    """
    if len(boxes) < 2:
        return np.arange(len(boxes))
    remaining_indices = np.argsort(-scores, kind="stable")
    kept_indices: list[int] = []
    while len(remaining_indices):
        candidates = boxes[remaining_indices]
        block = candidates[:_SUPPRESSION_BLOCK_SIZE]
        edges = np.ascontiguousarray(candidates.T)
        overlaps = find_overlaps(edges[:, : len(block), None], edges, max_overlap, is_nested)
        if group_ids is not None:
            candidate_groups = group_ids[remaining_indices]
            overlaps &= candidate_groups[: len(block), None] == candidate_groups
        # Python's integers as bit sets are faster here than an array operation for each box.
        suppressed_bits = 0
        kept_rows = []
        for row, bits in enumerate(np.packbits(overlaps[:, : len(block)], 1, "little").tolist()):
            if not suppressed_bits >> row & 1:
                kept_rows.append(row)
                suppressed_bits |= int.from_bytes(bits, "little")
        kept_indices += remaining_indices[kept_rows].tolist()
        if len(block) == len(candidates):
            break
        is_suppressed = overlaps[kept_rows, len(block) :].any(0)
        remaining_indices = remaining_indices[len(block) :][~is_suppressed]
    return np.array(kept_indices, int)


def find_overlaps(
    first_edges: np.ndarray, second_edges: np.ndarray, max_overlap: float, is_nested: bool
) -> np.ndarray:
    """Return which pairs of boxes overlap by more than `max_overlap`.

    The first axis of both arrays is (left, top, right, bottom), and the others broadcast.
    """
    left1, top1, right1, bottom1 = first_edges
    left2, top2, right2, bottom2 = second_edges
    widths = np.maximum(np.minimum(right1, right2) - np.maximum(left1, left2), 0)
    heights = np.maximum(np.minimum(bottom1, bottom2) - np.maximum(top1, top2), 0)
    intersections = widths * heights
    areas1 = (right1 - left1) * (bottom1 - top1)
    areas2 = (right2 - left2) * (bottom2 - top2)
    reference_areas = np.minimum(areas1, areas2) if is_nested else areas1 + areas2 - intersections
    with np.errstate(divide="ignore", invalid="ignore"):
        return intersections / reference_areas > max_overlap


def get_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (width, height) of each box."""
    return boxes[:, 2:] - boxes[:, :2]


def shift_edges(boxes: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Add `offsets`, which are fractions of each box's (width, height) in `sizes`, to `boxes`."""
    return boxes + offsets * np.concatenate([sizes, sizes], axis=1)


def expand_to_squares(boxes: np.ndarray) -> np.ndarray:
    """Return the smallest square around each box that has the same centre."""
    sizes = get_box_sizes(boxes)
    sides = sizes.max(1, keepdims=True)
    top_left = boxes[:, :2] + sizes / 2 - sides / 2
    return np.concatenate([top_left, top_left + sides], axis=1)
