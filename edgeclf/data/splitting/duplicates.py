"""Sets of copies in a data set, from content hashes, sketches, alignment and file names."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Dataset, Sample
from edgeclf.data.loading import LoadedData
from edgeclf.data.splitting.alignment import SIDE
from edgeclf.data.splitting.components import Indices, merge_components
from edgeclf.data.splitting.copy_names import find_named_copies
from edgeclf.data.splitting.sketches import PHOTO_SETTINGS, SMALL_IMAGE_SETTINGS, find_near_duplicates
from edgeclf.data.splitting.thumbnails import are_small_arrays, is_large_set_of_small_images, load_thumbnails
from edgeclf.data.splitting.transformed_copies import CopySets, find_transformed_copies, sample_has_copies
from edgeclf.progress import show_progress
from edgeclf_runtime.images.decoding import Pixels

log = logging.getLogger(__name__)

_MIN_UNIFORM_COUNT = 5
_MAX_CLASS_FRACTION = 0.8  # A set with more of its class's images is not a set of copies.


def truncate_hashes(hashes: Sequence[str]) -> NDArray[np.uint64]:
    """The first 64 bits of each content hash."""
    return np.frombuffer(bytes.fromhex("".join(hashes)), ">u8")[::2].astype(np.uint64)


def find_duplicates(loaded: LoadedData, thumbnails: Pixels | None = None, is_halved: bool = False) -> Indices:
    """A set id for each image, which its probable copies share."""
    return find_copy_sets(loaded, thumbnails, is_halved).probable


def find_copy_sets(loaded: LoadedData, thumbnails: Pixels | None = None, is_halved: bool = False) -> CopySets:
    """The set ids depend on content only, not on listing order or input size.

    With `is_halved`, `thumbnails` have the size of their sketches, which is too small for alignment.
    """
    dataset = loaded.dataset
    _, first_rows, content_ids = np.unique(
        truncate_hashes(loaded.hashes), return_index=True, return_inverse=True
    )
    if thumbnails is None:
        thumbnails = load_thumbnails(loaded)
    settings = SMALL_IMAGE_SETTINGS if dataset.native_shape else PHOTO_SETTINGS
    near_sets = find_near_duplicates(thumbnails, first_rows, settings, is_halved)
    levels = [near_sets]
    if has_detail(dataset) and not is_halved:
        aligned = _join_transformed_copies(near_sets, dataset, content_ids, thumbnails)
        levels += [aligned.certain, aligned.probable]

    # Each level falls back to the stricter one where it would merge a whole class.
    accepted = [np.arange(len(first_rows))]
    uniform_labels: dict[str | None, None] = {}
    for set_ids in levels:
        label_by_set = _find_uniform_sets(set_ids, dataset.samples, content_ids)
        accepted.append(np.where(np.isin(set_ids, list(label_by_set)), accepted[-1], set_ids))
        uniform_labels |= dict.fromkeys(label_by_set.values())
    for label in uniform_labels:
        log.warning(
            "Nearly all %s look alike, so only close copies of them count as duplicates. "
            "If they show one object, scores will be too high: add images of others.",
            "the unlabelled images" if label is None else f'images of "{label}"',
        )
    probable = accepted[-1]
    certain = accepted[-2] if len(levels) > 1 else probable

    edges = [(rows[0], row) for rows in find_named_copies(dataset) for row in rows[1:]]
    left, right = content_ids[np.array(edges, np.int64).reshape(-1, 2).T]
    return CopySets(*(merge_components(set_ids, left, right)[content_ids] for set_ids in (probable, certain)))


def has_detail(dataset: Dataset) -> bool:
    """Whether alignment can distinguish two objects. One handwritten 1 is a rotated copy of another."""
    if are_small_arrays(dataset.sources):
        return False
    shape = dataset.native_shape
    return shape is None or (min(shape[:2]) >= SIDE and shape[2] == 3)


def _join_transformed_copies(
    set_ids: Indices, dataset: Dataset, content_ids: Indices, thumbnails: Pixels
) -> CopySets:
    """`set_ids`, by content id, joined with each class's transformed copies."""
    rows_by_label = defaultdict(list)
    for row, sample in enumerate(dataset.samples):
        rows_by_label[sample.label].append(row)
    is_sampled = is_large_set_of_small_images(dataset)
    class_edges = []
    with show_progress("Comparing images", len(dataset)) as advance:
        for rows in rows_by_label.values():
            members, first_positions = np.unique(content_ids[rows], return_index=True)
            # `members` follow their content hashes, so their order is random.
            class_thumbnails = thumbnails[np.array(rows)[first_positions]]
            if is_sampled and not sample_has_copies(class_thumbnails):
                roots = CopySets(np.arange(len(members)), np.arange(len(members)))
            else:
                roots = find_transformed_copies(class_thumbnails)
            class_edges.append([members, members[roots.probable], members[roots.certain]])
            advance(len(rows))
    members, probable_roots, certain_roots = np.concatenate(class_edges, axis=1)
    return CopySets(
        merge_components(set_ids, members, probable_roots), merge_components(set_ids, members, certain_roots)
    )


def _find_uniform_sets(
    set_ids: Indices, samples: Sequence[Sample], content_ids: Indices
) -> dict[int, str | None]:
    """The class of each set that spans nearly all of it, as faultless parts under a fixed camera do."""
    is_large = np.bincount(set_ids) >= _MIN_UNIFORM_COUNT
    if not is_large.any():
        return {}
    set_sizes_by_label: defaultdict[str | None, Counter[int]] = defaultdict(Counter)
    for sample, set_id in zip(samples, set_ids[content_ids].tolist(), strict=True):
        set_sizes_by_label[sample.label][set_id] += 1
    label_by_set = {}
    for label, set_sizes in set_sizes_by_label.items():
        # With fewer than 3 sets, a class cannot be split.
        max_size = _MAX_CLASS_FRACTION * set_sizes.total() if len(set_sizes) >= 3 else 0
        for set_id, size in set_sizes.items():
            if is_large[set_id] and size > max_size and size >= _MIN_UNIFORM_COUNT:
                label_by_set[set_id] = label
    return label_by_set
