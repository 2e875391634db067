"""What a source's folders are: splits, shards or classes."""

import re
from collections.abc import Collection, Iterable, Sequence

from cdlgan.data.conventions.splits import lone_split, split_folders
from cdlgan.data.import_context import ImportContext, printable
from cdlgan.data.limits import MAX_CLASSES

ClassPath = tuple[str, ...]
"""What may name an image's class: its label, or else its folders, less splits and shards."""

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})(?:-of-[0-9]+)?")
_SHARD_WORD = re.compile(r"(?<![a-z])(shard|part|chunk|batch|images?|imgs?|data)s?[ _.=-]?$", re.I)
_CLASS_WORD = re.compile(r"(class|label|category|id|person|subject)[ _.=-]?$", re.I)


class FolderLayout:
    def __init__(self, folders: Iterable[str]) -> None:
        paths = [_parts(folder) for folder in folders]
        levels: dict[int, set[str]] = {}
        for parts in paths:
            for depth, name in enumerate(parts):
                levels.setdefault(depth, set()).add(name)
        several = [(depth, split_folders(names)) for depth, names in levels.items()]
        alone = [
            (depth, {name: split})
            for depth, (name, *beside) in reversed(levels.items())
            if not beside and (split := lone_split(name))
        ]
        self._depth, self._splits = next((pair for pair in several + alone if pair[1]), (0, {}))
        # Unpacking often doubles a folder, as in seg_train/seg_train.
        pairs = {parts[self._depth : self._depth + 2] for parts in paths}
        inner = [pair for pair in pairs if len(pair) == 2 and pair[0] in self._splits]
        doubled = len(inner) == len(self._splits) and all(
            (split := lone_split(name)) and split.split == self._splits[outer].split
            for outer, name in inner
        )
        self._levels = 2 if doubled else 1
        self._keeps_rest = all(folder.rest for folder in self._splits.values())
        self._shard_depths: list[int] = []

    def locate(self, folder: str) -> tuple[str | None, ClassPath]:
        split, parts, depth = None, _parts(folder), self._depth
        if depth < len(parts) and (found := self._splits.get(parts[depth])):
            rest = (found.rest,) if self._keeps_rest else ()
            split, parts = found.split, parts[:depth] + rest + parts[depth + self._levels :]
        for depth in self._shard_depths:
            parts = parts[:depth] + parts[depth + 1 :]
        return split, parts

    def pass_over_shards(self, folders: Collection[str]) -> list[str]:
        """From now on, levels at which `folders` are shards name no class. Returns the shards."""
        shards: list[str] = []
        while places := {self.locate(folder)[1] for folder in folders}:
            depth = first_difference(places)
            if depth is None or not are_shards(names := {place[depth] for place in places}):
                break
            self._shard_depths.append(depth)
            shards += sorted(names)
        return shards


def _parts(folder: str) -> ClassPath:
    return tuple(folder.split("/")) if folder else ()


def are_shards(names: Collection[str]) -> bool:
    """`00000`, `faces-000000` and `part_1` are. `0`, `01`, `0001` and `n01440764` are classes."""
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(numbered) < len(names) or len({match[1] for match in numbered}) > 1:
        return False
    prefix, first = numbered[0][1], min(match[2] for match in numbered)
    if _SHARD_WORD.search(prefix):
        return True
    if len({len(match[2]) for match in numbered}) > 1 or _CLASS_WORD.search(prefix):
        return False
    padded = (len(first) in (5, 6) and first[0] == "0") or (len(first) >= 4 and not int(first))
    return padded and not prefix[-1:].isalpha()


def first_difference(places: Collection[ClassPath]) -> int | None:
    """None if all are the same, or if one ends before they differ."""
    pairs = zip(min(places), max(places), strict=False)
    return next((depth for depth, (first, last) in enumerate(pairs) if first != last), None)


def name_classes(
    places: Sequence[ClassPath], context: ImportContext
) -> tuple[list[str], list[int]]:
    """Classes are the first level at which places differ. Returns them, and each place's label."""
    unlabelled = [0] * len(places)
    if len(set(places)) == 1:
        return [printable(name) for name in places[0][-1:] if name], unlabelled
    if (depth := first_difference(places)) is None:
        context.note(
            "The dataset has no classes, because some images have no label or lie outside the "
            "class folders."
        )
        return [], unlabelled
    names = sorted({place[depth] for place in places}, key=_natural)
    if len(names) > MAX_CLASSES:
        context.note(f"The dataset has no classes, because there are more than {MAX_CLASSES:,}.")
        return [], unlabelled
    label_of = {name: label for label, name in enumerate(names)}
    return [printable(name) for name in names], [label_of[place[depth]] for place in places]


def class_path_of_label(label: object) -> ClassPath:
    if isinstance(label, list):
        one_hot = label.count(1) == 1 and label.count(0) == len(label) - 1
        label = label[0] if len(label) == 1 else label.index(1) if one_hot else None
    if isinstance(label, float):
        # Fractions are measurements, not classes.
        label = int(label) if label.is_integer() else None
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if label is None or label == "" or isinstance(label, list | dict):
        return ()
    return (str(int(label) if isinstance(label, bool) else label),)


def _natural(name: str) -> tuple[list[str | int], str]:
    """2 comes before 10, as it does among numeric labels."""
    if re.fullmatch(r"-[0-9]{1,18}", name):
        return ["", int(name), ""], name
    pieces = re.split(r"([0-9]{1,18})", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
