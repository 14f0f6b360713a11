"""Finding shifted, mirrored, rotated, cropped and recoloured copies among the thumbnails of one class.

`pose_search` ranks a few candidates for each image, and `alignment` aligns and compares the best.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgeclf.data.splitting.alignment import Floats, Match, PairComparer
from edgeclf.data.splitting.components import Indices, merge_components
from edgeclf.data.splitting.pose_search import RANKED_COUNT, compute_colour_quantiles, rank_candidates
from edgeclf_runtime.images.decoding import Pixels

MAX_BLOCK_SIZE = 8192
"""Descriptors are compared all against all within a block, so this bounds the work for each image."""
_BLOCK_FRACTION = 0.55  # Of a block that is split, in each half. The halves overlap.
_MAX_REJECTIONS = 3  # For each image.
# A sample of sqrt(this * N) images holds both halves of 4 pairs, on average, where a tenth of N are copies.
_SAMPLE_SIZE_FACTOR = 40


class CopySets(NamedTuple):
    """A set id for each image, which its copies share."""

    probable: Indices
    """For grouping, where a false match costs little."""
    certain: Indices
    """Joined on stronger evidence. Each of these sets lies within a probable one."""


def find_transformed_copies(thumbnails: Pixels) -> CopySets:
    """For each of `thumbnails` [N, SIDE, SIDE, 3], the lowest index among its copies."""
    indices = np.arange(len(thumbnails))
    sets = _match_subset(thumbnails, indices, CopySets(indices, indices))
    # The members of a large set fill each other's candidate lists, so its root searches again.
    large_roots = np.flatnonzero(np.bincount(sets.certain) > RANKED_COUNT // 2)
    large_roots = np.union1d(large_roots, np.flatnonzero(np.bincount(sets.probable) > RANKED_COUNT // 2))
    return _match_subset(thumbnails, large_roots, sets)


def sample_has_copies(thumbnails: Pixels) -> bool:
    """Whether the first few of `thumbnails`, which must be in random order, include a copy."""
    sample = thumbnails[: math.isqrt(_SAMPLE_SIZE_FACTOR * len(thumbnails))]
    return bool((find_transformed_copies(sample).probable != np.arange(len(sample))).any())


def _match_subset(thumbnails: Pixels, indices: Indices, sets: CopySets) -> CopySets:
    """`sets`, joined with the copies among `thumbnails[indices]`."""
    if len(indices) < 2:
        return sets
    quantiles = compute_colour_quantiles(thumbnails[indices])
    for block in _split_blocks(quantiles, np.arange(len(indices))):
        members = indices[block]
        block_sets = _match_block(thumbnails[members], quantiles[block])
        sets = CopySets(
            merge_components(sets.probable, members, members[block_sets.probable]),
            merge_components(sets.certain, members, members[block_sets.certain]),
        )
    return sets


def _split_blocks(descriptors: Floats, indices: Indices) -> Iterator[Indices]:
    """Halve `indices` along the first principal component until each block fits MAX_BLOCK_SIZE."""
    if len(indices) <= MAX_BLOCK_SIZE:
        yield indices
        return
    component = np.linalg.eigh(np.cov(descriptors[indices].T)).eigenvectors[:, -1]
    ordered = indices[np.argsort(descriptors[indices] @ component, kind="stable")]
    size = int(_BLOCK_FRACTION * len(indices))
    yield from _split_blocks(descriptors, ordered[:size])
    yield from _split_blocks(descriptors, ordered[-size:])


def _match_block(thumbnails: Pixels, quantiles: Floats) -> CopySets:
    count = len(thumbnails)
    candidates = rank_candidates(thumbnails, quantiles)
    comparer = PairComparer(thumbnails)
    probable = certain = np.arange(count)
    rejection_counts = np.zeros(count, np.int64)
    for rank, targets in enumerate(candidates.targets.T):
        is_pending = (rejection_counts < _MAX_REJECTIONS) & (certain != certain[targets])
        matches = np.full(count, Match.NONE)
        for family, is_promising in enumerate(candidates.is_promising[:, rank].T):
            sources = np.flatnonzero(is_pending & is_promising & (matches == Match.NONE))
            poses = candidates.poses[sources, rank, family]
            matches[sources] = comparer.compare(sources, targets[sources], poses)
        rejection_counts += is_pending & (matches == Match.NONE) & (probable != probable[targets])
        sources = np.flatnonzero(matches >= Match.PROBABLE)
        probable = merge_components(probable, sources, targets[sources])
        sources = np.flatnonzero(matches == Match.CERTAIN)
        certain = merge_components(certain, sources, targets[sources])
    return CopySets(probable, certain)
