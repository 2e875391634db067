"""Files that are named as masks, and pair one to one with pictures."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from cdlgan.data.conventions.file_names import stem_of, word_set, words_of

MASK_WORDS = word_set(
    "mask masks seg segs segmentation segmentations gt gts groundtruth truth label labels "
    "annotation annotations anno trimap trimaps matte mattes"
)
IMAGE_WORDS = word_set(
    "image images img imgs jpegimages photo photos picture pictures frame frames rgb input inputs "
    "raw original originals sat volume"
)
_FILLER = IMAGE_WORDS | {"ground"}
_HINT = re.compile("mask|seg|gt|truth|label|anno|trimap|matte")


class _Name(NamedTuple):
    whole: str
    folder: str
    folder_key: tuple[str, ...]
    stem_key: tuple[str, ...]
    """Its words, less those that say mask or picture."""
    in_folder: int
    in_stem: int
    """How many words say mask."""

    @property
    def mask_words(self) -> int:
        return self.in_folder + self.in_stem


def names_a_mask(name: str) -> bool:
    return bool(_HINT.search(name.lower())) and not MASK_WORDS.isdisjoint(words_of(name))


def find_masks(names: Iterable[str], look_like_masks: Callable[[list[str]], bool]) -> set[str]:
    """Classes often number their files alike. So where only a folder's name says mask, and the
    partner's does not say pictures, `look_like_masks` is asked about the files.
    """
    files = [_parsed(name) for name in names]
    # A folder such as `segmentation` around all of them makes none a mask.
    fewest = min((file.mask_words for file in files), default=0)
    by_path: dict[object, list[_Name]] = {}
    by_stem: dict[object, list[_Name]] = {}
    suspects: dict[str, list[_Name]] = {}
    for file in files:
        if file.mask_words > fewest:
            suspects.setdefault(file.folder, []).append(file)
        else:
            by_path.setdefault((file.folder_key, file.stem_key), []).append(file)
            # As in xrays/train/1.png and masks/train/1.png, or train/xrays and train/masks.
            for key in {_without(file.folder, part) for part in file.folder.split("/")}:
                by_stem.setdefault((key, file.stem_key), []).append(file)
    masks: set[str] = set()
    for folder, group in suspects.items():
        close = [(file, by_path.get((file.folder_key, file.stem_key), [])) for file in group]
        around = _without(folder, next(filter(names_a_mask, folder.split("/")[::-1]), ""))
        sure = [one for file, one in close if all(_is_plain_pair(file, other) for other in one)]
        doubtful = [one or by_stem.get((around, file.stem_key), []) for file, one in close]
        found = [file.whole for file in group]
        if _one_to_one(sure, group) or (_one_to_one(doubtful, group) and look_like_masks(found)):
            masks.update(found)
        elif all(file.in_folder for file in group):
            # A class that is called `mask` may have masks of its own.
            masks |= find_masks(found, look_like_masks) if len(group) < len(files) else set()
    return masks


def _one_to_one(partners: list[list[_Name]], group: Collection[_Name]) -> bool:
    """Half must pair. A mask whose picture is lost is still no picture."""
    return 2 * sum(len(one) == 1 for one in partners) >= len(group)


def _is_plain_pair(mask: _Name, picture: _Name) -> bool:
    own = set(picture.folder.split("/")) - set(mask.folder.split("/"))
    return (
        mask.in_stem > picture.in_stem
        or not own
        or any(not IMAGE_WORDS.isdisjoint(words_of(part)) for part in own)
    )


def _without(folder: str, part: str) -> tuple[str, ...]:
    return tuple(name for name in folder.split("/") if name != part)


def _parsed(name: str) -> _Name:
    folder, _, base = name.rpartition("/")
    (folder_key, in_folder), (stem_key, in_stem) = _key(folder), _key(stem_of(base))
    return _Name(name, folder, folder_key, stem_key, in_folder, in_stem)


@lru_cache(maxsize=256)
def _key(text: str) -> tuple[tuple[str, ...], int]:
    words = [word for word in words_of(text) if word not in _FILLER]
    kept = tuple(word for word in words if word not in MASK_WORDS)
    return kept, len(words) - len(kept)
