"""Which folders and files are for training, and which are held out."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from cdlgan.data.conventions.file_names import words_of
from cdlgan.data.import_context import ImportContext
from cdlgan.errors import DatasetError
from cdlgan.specs.imports import SPLIT_WORDS

_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)
# These tell no folder from another: `train` goes with `test1`, and `training_set` with `test_data`.
_FILLER = re.compile(r"dataset|data|set|images?|imgs?|split|[\W\d_]", re.IGNORECASE)


class SplitFolder(NamedTuple):
    split: str
    rest: str
    """What else its name says, such as the A of `trainA`."""


def split_in_name(name: str) -> str | None:
    """`x_test.npy` and `train-00000-of-00002.parquet` say which split they are."""
    return next((SPLIT_WORDS[word] for word in words_of(name)[::-1] if word in SPLIT_WORDS), None)


def split_folders(names: Iterable[str]) -> dict[str, SplitFolder]:
    """The splits among the folders of one level.

    There are none unless two differ only in the split's word. So `steam train` and `crash test`
    are classes, as is `train` beside `bus` and `car`.
    """
    readings = [(name, *reading) for name in names for reading in _readings(name)]
    splits_of: dict[str, set[str]] = {}
    for _, key, folder in readings:
        splits_of.setdefault(key, set()).add(folder.split)
    paired = {name: folder for name, key, folder in readings if len(splits_of[key]) > 1}
    # `trainB` is a split beside `trainA` and `testA`, though there is no `testB`.
    others = {name: folder for name, _, folder in readings if paired and split_in_name(name)}
    return others | paired


def lone_split(name: str) -> SplitFolder | None:
    """For a folder with none beside it, such as `train` or `seg_test`."""
    words = [word for word in words_of(name) if _FILLER.sub("", word)]
    split = SPLIT_WORDS.get(words[-1]) if words else None
    plain = next((folder.split for key, folder in _readings(name) if not key), None)
    return SplitFolder(split, "") if (split := split or plain) else None


def _readings(name: str) -> Iterator[tuple[str, SplitFolder]]:
    """For each split's word in `name`, what is left to compare with other names."""
    for word in _WORD.finditer(name):
        if split := SPLIT_WORDS.get(word[0].lower()):
            rest = (name[: word.start()].rstrip(" _-.") + name[word.end() :]).strip(" _-.")
            key = _FILLER.sub("", rest).lower()
            yield key, SplitFolder(split, rest if key else "")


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
