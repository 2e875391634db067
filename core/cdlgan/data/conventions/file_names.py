"""What a file's name says. Whether it is a picture is decided by its content."""

import re


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_IGNORED = word_set(
    "__macosx @eadir #recycle #snapshot @recycle @recently-snapshot @__thumb $recycle.bin "
    "recycler lost+found __pycache__ thumbs.db ehthumbs.db ehthumbs_vista.db desktop.ini"
) | {"system volume information", "network trash folder", "temporary items", "icon\r"}
# Backups (exiftool's end in _original), unfinished downloads, Windows' streams, video thumbnails.
_IGNORED_ENDING = re.compile(
    r"(~|zone\.identifier|\.(bak|tmp|swp|part|partial|crdownload|thm|[a-z]{3,4}_original))$"
)

DOCUMENTS = word_set(
    "txt md rst json jsonl csv tsv xml yaml yml html caption xmp aae pdf py ipynb log "
    "cls ndjson xlsx xls ods"
)
CAMERA_RAW = word_set("arw cr2 cr3 crw dng nef nrw orf pef raf rw2 sr2 srw")
PICTURES = word_set(
    "apng avif bmp dds gif heic heif hif ico j2k jfif jp2 jpe jpeg jpf jpg jpx mpo pbm pcx pgm "
    "png pnm ppm psd qoi tga tif tiff webp"
)
_NOT_READ = word_set(
    "dcm dicom nii eps exr hdr jxl sgi svg avi m4v mkv mov mp4 webm 7z rar h5 hdf5 tfrecord"
)
# A user would miss these, so one that cannot be read is listed.
VISUAL = PICTURES | CAMERA_RAW | _NOT_READ
_ARCHIVE = re.compile(r"\.(zip|cbz|tgz|tbz2?|txz|tar|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_TABLE = re.compile(r"(\.npy|\.npz|\.parquet|\.pq|[.-]idx\d?|[.-]ubyte)(\.gz)?$", re.IGNORECASE)
_WORD, _HUMP = re.compile(r"t10k|[^\W\d_]+|\d+"), re.compile("(?<=[a-z])(?=[A-Z])")


def is_ignored(part: str) -> bool:
    """For one part of a path."""
    part = part.lower()
    return part.startswith((".", "~$")) or part in _IGNORED or bool(_IGNORED_ENDING.search(part))


def suffix_of(name: str) -> str:
    stem, _, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if stem else ""


def archive_stem(name: str) -> str | None:
    match = _ARCHIVE.search(name)
    return name[: match.start()] if match else None


def table_stem(name: str) -> str | None:
    match = _TABLE.search(name)
    return name[: match.start()] if match else None


def stem_of(name: str) -> str:
    """Less the suffix of a picture or an array. Other dots are a part of the name."""
    is_picture = suffix_of(name) in PICTURES
    return name.rpartition(".")[0] if is_picture else table_stem(name) or name


def words_of(name: str) -> list[str]:
    """In lower case. `trainA` and `train_a` are two words each."""
    return _WORD.findall(_HUMP.sub(" ", name).lower())
