"""Prints docs/spec.md from the models: `python scripts/spec_reference.py > docs/spec.md`."""

import json
from collections.abc import Iterator
from typing import Any

from cdlgan.specs import Hardware, resolve
from cdlgan.specs.base import Spec
from cdlgan.specs.methods import METHODS
from cdlgan.specs.resolver import KINDS

HEAD = """# Job specs

A spec is JSON or YAML, with a `kind` of `train`, `sample`, `evaluate`, `export` or `project`.
A training spec needs only `kind` and `dataset`, and its [recipe](method.md#recipes) supplies the
rest. The defaults below are those of the `default` recipe, for 5,000 colour pictures at 64 px on
a GPU.
[Some follow the data, the device and the time](method.md#sizes), and a dry run shows yours. Unknown
fields are refused.
[`examples/`](../examples) holds whole specs.

`scripts/spec_reference.py` writes this page from the models.
"""
COLUMNS = "| Field | Default | Values | |\n|---|---|---|---|"
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
BOUNDS |= {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def _values(schema: dict[str, Any]) -> str:
    found = [f"`{choice}`" for choice in schema.get("enum", [])]
    found += [f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema]
    parts = [*schema.get("anyOf", []), schema.get("items", {})]
    return ", ".join(filter(None, [*found, *(_values(part) for part in parts if part)]))


def _rows(spec: Spec, prefix: str = "", given: tuple[str, ...] = ()) -> Iterator[str]:
    schemas, values = spec.model_json_schema()["properties"], spec.model_dump(mode="json")
    for name, field in type(spec).model_fields.items():
        nested = getattr(spec, name)
        if name == "kind":
            continue
        if field.description:
            has_default = name not in given and not isinstance(nested, Spec)
            default = f"`{json.dumps(values[name])}`" if has_default else ""
            cells = f"`{prefix}{name}`", default, _values(schemas[name]), field.description
            yield f"| {' | '.join(cells)} |"
        if isinstance(nested, Spec) and not name.endswith("options"):
            yield from _rows(nested, f"{prefix}{name}.")


def page() -> str:
    lines = [HEAD]
    for kind in KINDS:
        given = {"train": ("dataset",), "project": ("job", "dataset")}.get(kind, ("job",))
        spec = resolve({"kind": kind, **dict.fromkeys(given, "a")}, hardware=Hardware("cuda"))
        lines += [f"## `{spec.kind}`\n", COLUMNS, *_rows(spec, given=given), ""]
    lines += [
        "## Method options\n",
        "`cdl` takes those of both `cocd` and `chcd`. `plain` has none.\n",
    ]
    for name, method in METHODS.items():
        if name not in ("plain", "cdl"):
            lines += [f"### `{name}`\n", COLUMNS, *_rows(method.options(), "options."), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
