"""Splits and classes, from the names of folders and files."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from cdlgan.data.import_context import ImportContext, printable
from cdlgan.data.limits import MAX_CLASSES
from cdlgan.errors import DatasetError
from cdlgan.specs.imports import SPLIT_WORDS

ClassPath = tuple[str, ...]
"""What may name an image's class: its label, or else its folders, less the split."""

K = TypeVar("K")

_SPLIT_FOLDER = re.compile(
    rf"(?:.*[ _-])?({'|'.join(SPLIT_WORDS)})[ _-]?(?:set|data|images|imgs|\d+)?", re.IGNORECASE
)


def words_of(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+|\d+", name.lower())


def split_in_name(name: str) -> str | None:
    """`x_test.npy` and `train-00000-of-00002.parquet` say which split they are."""
    return next((SPLIT_WORDS[word] for word in words_of(name)[::-1] if word in SPLIT_WORDS), None)


def _split_of_folder(name: str) -> str | None:
    match = _SPLIT_FOLDER.fullmatch(name)
    return SPLIT_WORDS[match[1].lower()] if match else None


class FolderLayout:
    """Finds the level of folders that holds the splits.

    That is one with two different splits, or with a split and nothing else, so that `train` beside
    `bus` and `car` stays a class.
    """

    def __init__(self, folders: Iterable[str]) -> None:
        levels: dict[int, set[str]] = {}
        for folder in folders:
            for depth, name in enumerate(_parts(folder)):
                levels.setdefault(depth, set()).add(name)
        splits = {depth: set(map(_split_of_folder, names)) for depth, names in levels.items()}
        several = [depth for depth in levels if len(splits[depth] - {None}) > 1]
        alone = [depth for depth in levels if len(levels[depth]) == 1 and None not in splits[depth]]
        self._depth = next(iter(several + alone), None)
        # Unpacking often doubles a folder, as in seg_train/seg_train.
        below = splits.get(self._depth + 1, {None}) if self._depth is not None else {None}
        self._levels = 1 if None in below else 2

    def locate(self, folder: str) -> tuple[str | None, ClassPath]:
        parts, depth = _parts(folder), self._depth
        if depth is not None and depth < len(parts) and (split := _split_of_folder(parts[depth])):
            return split, parts[:depth] + parts[depth + self._levels :]
        return None, parts


def _parts(folder: str) -> ClassPath:
    return tuple(folder.split("/")) if folder else ()


def choose_splits(
    sizes: Mapping[str | None, int], wanted: str | None, context: ImportContext
) -> Collection[str | None]:
    """`sizes` counts the files or rows of each split, and under None those that are in none."""
    if wanted == "all" or not sizes:
        return {None, *sizes}
    # With no train split, whatever is in no split stands for it.
    keys = {split or "train": split for split in sorted(sizes, key=bool)}
    chosen = wanted or ("train" if len(keys) > 1 else next(iter(keys)))
    if chosen not in keys:
        known = ", ".join(sorted(keys))
        raise DatasetError(f"The source has no {chosen} split. Set split to one of: {known}, all.")
    if others := {split: size for split, size in sizes.items() if split != keys[chosen]}:
        left = sorted(f"{size:,} in {split or 'no split'}" for split, size in others.items())
        context.note(
            f"Took the {chosen} split, and left {', '.join(left)}. "
            "Set split to choose another, or all."
        )
    return {keys[chosen]}


def name_classes(
    places: Mapping[K, ClassPath], context: ImportContext
) -> tuple[list[str], dict[K, int]]:
    """Classes are the first level at which places differ. Returns them, and each place's label."""
    first, last = min(places.values()), max(places.values())
    if first == last:
        return [], {}
    depth = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), None)
    if depth is None:
        context.note(
            "The dataset has no classes, because some images have no label or lie outside the "
            "class folders."
        )
        return [], {}
    names = sorted({place[depth] for place in places.values()}, key=_natural)
    if len(names) > MAX_CLASSES:
        context.note(f"The dataset has no classes, because there are more than {MAX_CLASSES:,}.")
        return [], {}
    label_of = {name: label for label, name in enumerate(names)}
    labels = {key: label_of[place[depth]] for key, place in places.items()}
    return [printable(name) for name in names], labels


def _natural(name: str) -> tuple[list[str | int], str]:
    """2 comes before 10, as it does among numeric labels."""
    if re.fullmatch(r"-[0-9]{1,18}", name):
        return ["", int(name), ""], name
    pieces = re.split(r"([0-9]{1,18})", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
