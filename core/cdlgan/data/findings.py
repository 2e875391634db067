"""What a user would want to know about the images before training on them."""

from collections.abc import Iterator

from cdlgan.formats.dataset import DatasetInfo

_MOST_CLASSES_NAMED = 12


def findings(info: DatasetInfo, in_two_classes: int) -> Iterator[str]:
    """`in_two_classes` counts the duplicates whose class is not that of the image they repeat."""
    if info.class_counts:
        sizes = list(zip(info.classes, info.class_counts, strict=True))
        if len(sizes) <= _MOST_CLASSES_NAMED:
            yield f"Pictures in each class: {', '.join(f'{name} {n:,}' for name, n in sizes)}."
        else:
            sizes.sort(key=lambda pair: pair[1])
            (smallest, fewest), (largest, most) = sizes[0], sizes[-1]
            yield (
                f"Pictures in each of the {len(sizes):,} classes: from {fewest:,} ({smallest}) to "
                f"{most:,} ({largest}), with a median of {sizes[len(sizes) // 2][1]:,}."
            )
    if info.duplicates:
        crossing = f", {in_two_classes:,} of them in another class" if in_two_classes else ""
        yield (
            f"Exact duplicates of another image: {info.duplicates:,} of {info.images:,}{crossing}. "
            "They are kept, and so weigh more in training."
        )
    if info.blank:
        yield (
            f"Pictures that came out blank, all of one colour: {info.blank:,} of {info.images:,}. "
            "If they are drawn on a transparent ground, set background to another colour."
        )
