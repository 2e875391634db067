"""Labels that lie beside the pictures."""

import json

import pytest

from cdlgan.errors import DatasetError
from tests.core.data.helpers import encoded, labelled, noise, noted, npy, pairs, tarred, zipped

IMAGES = noise(6, 32, 32, 3)
PNGS = [encoded(image) for image in IMAGES]
NAMES = ["café", "dog", "dog", "café", "dog", "café"]
NUMBERS = [1, 0, 0, 1, 0, 1]


def pictures(pattern="{}.png", rows=range(6)):
    return {pattern.format(i): PNGS[i] for i in rows}


def table(header, row, rows=range(6), labels=NAMES, end="\n"):
    lines = [row.format(i, labels[i % 6], odd=i % 2, next=i + 1) for i in rows]
    return end.join([header, *lines, ""])


def csv(*arguments, **options):
    return table(*arguments, **options).encode()


PLAIN = table("file,label", "{}.png,{}")
TABLES = {
    "plain": PLAIN.encode(),
    "no suffix": csv("id,breed", "{},{}"),
    "another suffix": csv("image,label", "{}.JPG,{}"),
    "semicolons and capitals": csv("LABEL;File Name", "{1};{0}.PNG", end="\r\n"),
    "tabs in UTF-16": table("file\tlabel", "{}.png\t{}").encode("utf-16"),
    "byte-order mark": table("label,file", "{1},{0}.png").encode("utf-8-sig"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "empty rows": b"\n,\n" + csv("file,label", "{}.png,{}", end="\n\n,\n"),
    "titles": b"sep=;\nMy pets;\nExported;2024\n" + csv("file;kind", "{}.png;{}"),
    "no header": csv("", "{}.png,{}"),
    "spaces and quotes": csv("file , label", ' {}.png, "{}"'),
    "pandas' index": csv(",id,label", "{next},{0},{1}"),
    "another machine's paths": csv("path,label", "C:\\data\\{}.png,{}"),
    "other columns": csv(
        "file,caption,width,fold,kind", '{0}.png,"a {1}, no. {0}",3{odd},{odd},{1}'
    ),
    "a named column first": csv("file,site,label", "{0}.png,{odd},{1}"),
    "one-hot": csv("file,dog,café", "{}.png,{}", labels=[f"{1 - n},{n}" for n in NUMBERS]),
}
RECORDS = [json.dumps({"file_name": f"{i}.png", "label": NAMES[i]}) for i in range(6)]
SOURCES = {name: pictures() | {"labels.csv": data} for name, data in TABLES.items()} | {
    "above the pictures": pictures("images/{}.png") | {"meta/all.csv": PLAIN.encode()},
    "zeros that a spreadsheet dropped": pictures("{:04d}.png") | {"a.csv": TABLES["no suffix"]},
    "jsonl": pictures("train/{}.png") | {"train/metadata.jsonl": "\n".join(RECORDS).encode()},
    "uploaded": tarred(pictures("train/{}.png") | {"train/metadata.csv": PLAIN.encode()}),
    "beside a zip": {"train.zip": zipped(pictures("train/{}.png")), "train.csv": PLAIN.encode()},
    "over folders": {f"site{i % 2}/{i}.png": PNGS[i] for i in range(6)} | {"a.csv": PLAIN.encode()},
    "arrays": {f"{i}.npy": npy(IMAGES[i]) for i in range(6)} | {"a.csv": TABLES["no suffix"]},
    "Kaggle": pictures("train/{}.png")
    | pictures("test/{}.png", range(4))
    | {
        "train.csv": TABLES["no suffix"],
        "test.csv": csv("id,site,camera", "{0},{odd},{odd}", range(4)),
        "sample_submission.csv": csv("id,breed", "{},dog"),
    },
}


@pytest.mark.parametrize("case", SOURCES)
def test_a_table_gives_each_picture_its_label(imported, case):
    dataset = imported(SOURCES[case])
    assert labelled(dataset) == pairs(IMAGES, NAMES)
    assert noted(dataset, "Rows with no picture: 0. Pictures with no row or no label: 0.")


def test_stylegan_and_webdataset_equal_class_folders(imported):
    expected = imported({f"{NUMBERS[i]}/{i}.png": PNGS[i] for i in range(6)}).info.sha256
    shards = {f"{i // 3:05d}/img{i % 3:08d}.png": PNGS[i] for i in range(6)}
    listed = json.dumps({"labels": list(zip(shards, NUMBERS, strict=True))}).encode()
    assert imported(zipped(shards | {"dataset.json": listed})).info.sha256 == expected

    def shard(rows):
        labels = {f"{i % 3}.cls": b"%d\n" % NUMBERS[i] for i in rows}
        return tarred({f"{i % 3}.input.png": PNGS[i] for i in rows} | labels)

    tars = {"set-000000.tar": shard(range(3)), "set-000001.tar": shard(range(3, 6))}
    assert imported(tars).info.sha256 == expected
    poses = [(name, [0.5, 0.25]) for name in shards]
    for labels in None, poses:
        info = imported(shards | {"dataset.json": json.dumps({"labels": labels}).encode()}).info
        assert (info.images, info.classes) == (6, [])


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        (["big cat", "Big\xa0Cat", "big  cat", "a", "A", "a"], ["A", "a", "big cat"]),
        (["1", "1.0", "1.000e+01", "10", "2", '"2,00"'], ["1", "2", "10"]),
    ],
)
def test_spellings_of_one_label_are_one_class(imported, typed, classes):
    files = pictures() | {"a.csv": csv("file,label", "{}.png,{}", labels=typed)}
    assert imported(files).info.classes == classes


def test_rows_and_pictures_without_each_other_are_counted(imported):
    dataset = imported(pictures() | {"a.csv": csv("file,label", "{}.png,{}", range(1, 8))})
    assert labelled(dataset) == pairs(IMAGES[1:], NAMES[1:])
    assert noted(dataset, "Rows with no picture: 2. Pictures with no row or no label: 1.")


def test_a_table_of_a_few_pictures_does_not_drop_the_rest(imported):
    files = pictures() | {"a.csv": csv("file,label", "{}.png,{}", range(2))}
    dataset = imported(files)
    assert (len(dataset), dataset.info.classes) == (6, [])
    assert noted(dataset, "no label: 4")
    assert labelled(imported(files, label_column="label")) == pairs(IMAGES[:2], NAMES[:2])


def test_tables_hold_out_pictures_of_one_folder(imported):
    by_name = {
        "train.csv": csv("file,label", "{}.png,{}", range(4)),
        "test.csv": csv("file,label", "{}.png,{}", range(4, 6)),
    }
    labels = [f"{name},{'train' if i < 4 else 'Test'}" for i, name in enumerate(NAMES)]
    for tables in by_name, {"a.csv": csv("file,label,part", "{}.png,{}", labels=labels)}:
        assert labelled(imported(pictures() | tables)) == pairs(IMAGES[:4], NAMES[:4])
        assert labelled(imported(pictures() | tables, split="test")) == pairs(IMAGES[4:], NAMES[4:])


def test_the_user_is_asked_which_column_or_table(imported):
    files = pictures() | {"a.csv": csv("file,colour,breed", "{0}.png,{odd},{1}")}
    with pytest.raises(DatasetError, match=r"'colour', 'breed'\. Set label_column"):
        imported(files)
    assert labelled(imported(files, label_column="Breed")) == pairs(IMAGES, NAMES)
    assert imported(files, classes_from="none").info.classes == []
    with pytest.raises(DatasetError, match=r"column 'bred'.*'colour', 'breed'"):
        imported(files, label_column="bred")
    files = pictures() | {"a.csv": PLAIN.encode(), "b.csv": csv("file,label", "{}.png,{odd}")}
    with pytest.raises(DatasetError, match=r"two labels in 'a\.csv', 'b\.csv'.*label_table"):
        imported(files)
    assert labelled(imported(files, label_table="A.csv")) == pairs(IMAGES, NAMES)
    with pytest.raises(DatasetError, match=r"no file 'c\.csv'.*'a\.csv', 'b\.csv'"):
        imported(files, label_table="c.csv")


def test_a_named_list_may_be_plain_text(imported):
    files = pictures() | {"list.txt": csv("", "{}.png {}")}
    assert labelled(imported(files, label_table="list.txt")) == pairs(IMAGES, NAMES)


@pytest.mark.parametrize(
    "data",
    [
        csv("file,colour,size class", "{0}.png,{odd},{odd}"),
        csv("file,label", "{}.png,x", range(5)),
        b"\xff\xfe\0",
    ],
)
def test_class_folders_stand_beside_a_table_that_is_no_help(imported, data):
    files = {f"{NAMES[i]}/{i}.png": PNGS[i] for i in range(6)} | {"a.csv": data}
    assert labelled(imported(files)) == pairs(IMAGES, NAMES)


@pytest.mark.parametrize(
    "data",
    [
        csv("file_name,text", "{}.png,a {}"),
        csv("file,target", "{0}.png,0.{0}5"),
        csv("epoch,phase", "{},{odd}"),
    ],
    ids=["captions", "measurements", "a log"],
)
def test_other_tables_give_no_classes(imported, data):
    info = imported(pictures() | {"metadata.csv": data}).info
    assert (info.images, info.classes) == (6, [])


def test_what_a_poor_export_leaves(imported):
    files = {f"{index}.png": encoded(noise(32, 32, seed=index)) for index in range(3)}
    filled = b"file,label\n0.png,cat\0\n1.png\0,cat\n2.png,dog\n"
    assert imported(files | {"labels.csv": filled}).info.class_counts == [2, 1]
    for empty in b"", b"file,label\n":
        assert noted(imported(files | {"labels.csv": empty}), "Left 'labels.csv'")
