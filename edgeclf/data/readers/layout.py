"""Telling which directories are splits, which are classes, and which hold unlabelled images."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from edgeclf.data.dataset import SPLIT_NAMES, Split
from edgeclf.data.readers.spelling import is_missing_label
from edgeclf_runtime.errors import InputError

type Parts = tuple[str, ...]

# Not "unknown", "other", "none" or "trash": people train those as classes.
_UNLABELLED_NAME = re.compile(
    r"(no|not|un|non|without) ?(labels?|labell?ed|sorted|classified|categori[sz]ed|annotated|tagged|assigned)"
    r"|to ?(be )?(label|labell?ed|sort|sorted|classify|annotate)"
)
_PREDICTION_WORDS = {"pred", "predict", "prediction", "predictions", "inference"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "pics"}
_ANNOTATION_WORDS = {"label", "labels", "mask", "masks", "annotation", "annotations", "segmentationclass"}
_FILLER_WORDS = {"set", "sets", "data", "dataset", "split", "dir", "folder", "files", *_IMAGE_WORDS}
_HELD_OUT_WORDS: dict[str, Split] = {
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
    "validate": "validation",
    "holdout": "test",
    "tests": "test",
}
_LAYOUT_HINT = "sort the images into one directory for each class, or give a table of file names and labels"


def is_unlabelled_directory(name: str) -> bool:
    return is_missing_label(name) or bool(_UNLABELLED_NAME.fullmatch(" ".join(_list_core_words(name))))


def is_split_name(name: str) -> bool:
    """Whether `name` says nothing but a split, as "test1" and "TrainingSet" do and "test tube" does not."""
    return len(_list_core_words(name)) == 1 and parse_split(name) is not None


def find_split_directories(paths: Sequence[Parts]) -> dict[str, Split]:
    """The top directories that are splits. A "train" beside "bus" and "car" is a class."""
    children: defaultdict[str, set[str]] = defaultdict(set)
    for directories in dict.fromkeys(parts[:-1][:2] for parts in paths):
        if directories and not is_unlabelled_directory(directories[0]):
            children[directories[0]].update(name.casefold() for name in directories[1:])
    splits = {name: split for name in children if (split := parse_split(name))}
    plain_splits = {name: split for name, split in splits.items() if is_split_name(name)}
    other_names = {name for name in children if name not in splits and not _is_prediction_directory(name)}
    nested_names = {name for name in children if children[name]}

    # Such as seg_train and seg_test, but not "steam train" and "test tube".
    roles_by_affix = defaultdict(set)
    for name in children.keys() - other_names:
        roles_by_affix[_list_affixes(name)].add(splits.get(name))
    paired_names = {name for name in splits if len(roles_by_affix[_list_affixes(name)]) > 1}
    certain_names = plain_splits.keys() | paired_names
    has_several_splits = len(set(splits.values())) > 1
    if not other_names and (
        splits.keys() == certain_names or (plain_splits and nested_names and has_several_splits)
    ):
        return splits
    if not nested_names & other_names and has_several_splits and _have_common_child(children, splits):
        return splits
    has_classes = any(len(children[name]) > 1 for name in plain_splits)
    is_distinctive = len(nested_names) == 1 or (
        len(nested_names) == 2 and (has_classes or _have_common_child(children, nested_names))
    )
    if nested_names & paired_names or (nested_names & plain_splits.keys() and is_distinctive):
        return {
            name: split for name, split in splits.items() if name in certain_names or name in nested_names
        }
    # Class directories at the top, and the same classes again in a split.
    top_names = {name.casefold() for name in other_names}
    return {name: split for name, split in splits.items() if children[name] & top_names}


def find_path_splits(paths: Sequence[Parts]) -> list[Split | None]:
    """The split that each path's directories name, below any directories that all the paths share."""
    while len({parts[0] for parts in paths}) == 1 and len(paths[0]) > 1 and not is_split_name(paths[0][0]):
        paths = [parts[1:] or parts for parts in paths]
    splits = find_split_directories(paths)
    return [splits.get(parts[0]) if len(parts) > 1 else None for parts in paths]


def find_class_directory(directories: Sequence[str]) -> str | None:
    """The innermost of `directories` whose name could be a class."""
    for name in reversed(directories):
        if not is_split_name(name) and not is_image_directory(name):
            return name
    return None


def check_class_names(source: str, labels: Collection[str]) -> None:
    """Refuse directory names that describe a layout rather than classes."""
    image_names = [label for label in labels if _IMAGE_WORDS.issuperset(_list_words(label) or [""])]
    annotation_names = [label for label in labels if _ANNOTATION_WORDS.issuperset(_list_words(label) or [""])]
    if image_names and annotation_names:
        raise InputError(
            f'{source}: "{image_names[0]}" and "{annotation_names[0]}" hold images and their annotations, '
            f"not classes: {_LAYOUT_HINT}"
        )
    split_names = [label for label in labels if is_split_name(label)]
    if {"train"} < {parse_split(name) for name in split_names}:
        raise InputError(
            f"{source}: {', '.join(split_names)} are splits, but they are where classes should be: "
            "arrange the images as SPLIT/CLASS/FILE, or give a table of file names and labels"
        )


def check_nested_splits(source: str, paths: Sequence[Parts], splits: Collection[str]) -> None:
    """Refuse several data sets side by side, as in 2025/train/hat/ and 2026/train/hat/."""
    if splits:
        return
    for parent, name in sorted({parts[:2] for parts in paths if len(parts) > 3}):
        if is_split_name(name) and parse_split(name) == "train":
            raise InputError(
                f'{source}: "{parent}" holds the split "{name}", so it is a data set and not a class: '
                f'give "{parent}" by itself, or merge the data sets'
            )


def is_image_directory(name: str) -> bool:
    """Whether `name` says only that the directory holds images."""
    return name.casefold() in _IMAGE_WORDS


def _have_common_child(children: dict[str, set[str]], names: Collection[str]) -> bool:
    """Whether two of `names` have a subdirectory in common, other than one such as "images"."""
    subdirectories = [child for name in names for child in children[name] if not is_image_directory(child)]
    return len(set(subdirectories)) < len(subdirectories)


def _list_words(name: str) -> list[str]:
    """The lower-case words of `name`, cut at punctuation, digits and camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(r"(train|training|test|testing|val|validation)(set|data|images)", r"\1 \2", spaced)
    return re.findall(r"[^\W\d_]+", spaced)


def _list_core_words(name: str) -> list[str]:
    return [word for word in _list_words(name) if word not in _FILLER_WORDS]


def _list_affixes(name: str) -> tuple[str, ...]:
    role_words = {*SPLIT_NAMES, *_HELD_OUT_WORDS, *_PREDICTION_WORDS}
    return tuple(word for word in _list_core_words(name) if word not in role_words)


def parse_split(name: str) -> Split | None:
    names = SPLIT_NAMES | _HELD_OUT_WORDS
    return next((names[word] for word in _list_words(name) if word in names), None)


def _is_prediction_directory(name: str) -> bool:
    return not _PREDICTION_WORDS.isdisjoint(_list_words(name))
