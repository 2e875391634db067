"""Specs as people type them."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from cdlgan.errors import SpecError
from cdlgan.specs import resolve
from cdlgan.specs.text import MAX_SPEC_BYTES, load_document
from tests.core.helpers import ROOT

EXAMPLES = sorted(
    path for path in (ROOT / "examples").glob("*") if path.suffix in (".json", ".yaml")
)
quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def forms(text, values):
    block = io.StringIO()
    YAML().dump(values, block)
    for typed in (
        text,
        json.dumps(values, indent="\t"),
        json.dumps(values, separators=",:"),
        block.getvalue(),
    ):
        for lines in (
            typed,
            typed.replace("\n", "\r\n"),
            f"\n{typed}\t\n\n",
            typed.replace("\n", " \t\n"),
            typed.replace(": ", ":\t"),
        ):
            yield from (lines.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))


def shouted(values):
    names = ("kind", "recipe", "method", "backbone", "dataset", "device")
    return {
        key: shouted(value)
        if isinstance(value, dict)
        else value.upper()
        if key in names and isinstance(value, str)
        else value
        for key, value in values.items()
    }


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_gives_the_same_job_in_every_form(example):
    text = example.read_text()
    values = json.loads(text) if example.suffix == ".json" else YAML(typ="safe").load(text)
    for form in forms(text, values):
        assert load_document(form) == values, form
    assert resolve(shouted(values)) == resolve(values)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a: 2e-4", {"a": 0.0002}),
        ('\t{"a": 2E-4}', {"a": 0.0002}),
        ("a: 10_000\t# steps", {"a": 10_000}),
        ("a: 010", {"a": 10}),
        ("a: 2024-05-01\nb: no", {"a": "2024-05-01", "b": "no"}),
        ('{"a": [1, 2,],}', {"a": [1, 2]}),
        ("---\na: &x {p: 1}\nb: {<<: *x, q: 2}", {"a": {"p": 1}, "b": {"p": 1, "q": 2}}),
        ("", None),
    ],
)
def test_values(text, values):
    assert load_document(text.encode()) == values


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=8), inner, max_size=4)
    ),
    max_leaves=10,
)


@quick
@given(JSON, st.sampled_from([None, 2, "\t"]))
def test_json_means_what_it_means_to_a_json_parser(value, indent):
    assert load_document(json.dumps({"a": value}, indent=indent).encode()) == {"a": value}


PIECES = [
    *"[]{}:,-?&*!|>#%'\"\\\n\t a1.",
    ": ",
    "- ",
    "<<: ",
    "&a ",
    "*a",
    "!!int ",
    "!!map ",
    "0x",
    "\\U",
    "=",
]


@settings(quick, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_gives_values_or_a_spec_error(pieces):
    try:
        load_document("".join(pieces).encode())
    except SpecError as error:
        assert str(error)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))
REFUSED = {
    "duplicate": ("steps: 1\nseed: 2\nsteps: 1", "line 3.*'steps' is given twice"),
    "duplicate in JSON": ('{"a": {"b": 1,\n"b": 2}}', "line 2.*given twice"),
    "duplicate beside a merge": ("a: &a {x: 1}\nb: {<<: *a,\n y: 1, y: 2}", "line 3.*given twice"),
    "tab as indent": ("model:\n\twidth: 8", "line 2.*spaces, not tabs"),
    "comment": ('// mine\n{\n"a": 1}', "comment starts with #"),
    "no-break space": ("a:\xa01\nb: 2", "no-break spaces"),
    "missing comma": ('{"a": "x"\n"b": 2}', "line 2"),
    "two documents": ("a: 1\n---\nb: 2", "line 2"),
    "python object": ("a: !!python/object/apply:os.getcwd []", "line 1"),
    "long number": ("\na: " + "9" * 5000, "line 2"),
    "half a character": ('a: "\\ud83d"', "line 1"),
    "control character": ("a: 1\nb: \0", "line 2"),
    "aliases": (BOMB, r"line \d+.*10,000 values"),
    "merges": (MERGES, r"line \d+.*10,000 values"),
    "deep by aliases": (CHAIN, r"line 31.*32 deep"),
    "holds itself": ("a: &a [*a]", "line 1"),
    "deep": ("[" * 60_000, "line 1.*32 deep"),
    "long": ("#" * (MAX_SPEC_BYTES + 1), "at most 64 KiB"),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_line(case):
    text, cause = REFUSED[case]
    with pytest.raises(SpecError, match=cause):
        load_document(text.encode())
