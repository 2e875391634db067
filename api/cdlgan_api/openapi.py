"""What FastAPI cannot see for the OpenAPI document: bodies that are read as YAML, and examples."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from cdlgan.specs import BACKBONES, EXTRACTORS, METHODS, Options, resolve
from cdlgan.specs.resolver import KINDS
from cdlgan_api import examples, problems

DESCRIPTION = (
    "Press **Authorize** and give a key to try the calls. Bodies are JSON or YAML, and unknown "
    "fields and query parameters are refused. A list gives `items` and `next`; pass `next` as "
    "`cursor` until it is null."
)
TAGS = [
    {"name": name, "description": description}
    for name, description in {
        "jobs": "Train, sample, score, project and export.",
        "job outputs": "What a job has said and made, while it runs too.",
        "studies": "Matrices of training jobs, with their tables.",
        "datasets": "Pictures to train on.",
        "models": "Generators that are kept by name, or brought from elsewhere.",
        "keys": "Who may do what.",
        "usage": "What owners use, their caps, and making room.",
        "monitoring": "Workers, gauges and health.",
    }.items()
]

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_BINARY = {"type": "string", "format": "binary"}
_bodies: list[type[BaseModel]] = []
# Each field that holds a part's own options: its model, its name, and each part's type for it.
_OPTIONS = [
    (model, field, {name: getattr(entry, field) for name, entry in registry.items()})
    for model, field, registry in (
        ("TrainSpec", "options", METHODS),
        ("ModelSpec", "options", BACKBONES),
        ("ModelSpec", "d_options", BACKBONES),
        ("Evaluation", "options", EXTRACTORS),
        ("EvaluateSpec", "options", EXTRACTORS),
    )
]


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {problems.MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}},
    }
    for status, description in (
        ("4XX", "Refused."),
        ("503", "The database or storage is down."),
        ("507", "A disk of the service is full."),
    )
}


def document_body(
    models: Iterable[type[BaseModel]], named_examples: Mapping[str, Any], *, required: bool = True
) -> dict[str, Any]:
    _bodies.extend(models := list(models))
    media = {
        "schema": {"anyOf": [{"$ref": _SCHEMAS + model.__name__} for model in models]},
        "examples": {name: {"value": value} for name, value in named_examples.items()},
    }
    content = {"application/json": media, "application/yaml": media}
    body = {"description": "JSON or YAML.", "required": required, "content": content}
    return {"requestBody": body}


def upload_body(options: type[BaseModel]) -> dict[str, Any]:
    """Raw bytes, with the model's fields as query parameters."""
    parameters = [
        {"name": name, "in": "query", "description": field.get("description", ""), "schema": field}
        for name, field in options.model_json_schema()["properties"].items()
    ]
    body = file_body("The file itself, not a form. Send a folder as a tar.")
    return {"parameters": parameters, **body}


def file_body(description: str) -> dict[str, Any]:
    content = {"application/octet-stream": {"schema": _BINARY}}
    return {"requestBody": {"description": description, "content": content}}


def bytes_of(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": _BINARY} for media_type in media_types}}}


def complete(app: FastAPI) -> None:
    generate = app.openapi

    @cache
    def completed() -> Schema:
        document = generate()
        schemas = document["components"]["schemas"]
        schemas.update(_body_schemas())
        _exemplify_replies(document["paths"], schemas)
        return document

    app.openapi = completed  # type: ignore[method-assign]


def _body_schemas() -> dict[str, Schema]:
    options = (each for _, _, by_part in _OPTIONS for each in by_part.values())
    models = dict.fromkeys([*_bodies, *options, problems.Problem])
    references, found = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}"
    )
    schemas: dict[str, Schema] = found["$defs"]
    for request in examples.JOB_SPECS.values():
        _exemplify_fields(resolve(request), schemas)
    _exemplify_fields(examples.STUDY_SPEC, schemas)
    for field in (
        each for schema in schemas.values() for each in schema.get("properties", {}).values()
    ):
        if "default" in field:
            field.setdefault("examples", [field["default"]])
    for model, name, by_part in _OPTIONS:
        field = schemas[model]["properties"][name]
        del field["$ref"]
        field["x-parts"] = {part: references[of, "validation"] for part, of in by_part.items()}
        field["anyOf"] = [references[of, "validation"] for of in dict.fromkeys(by_part.values())]
    _loosen_to_requests(schemas)
    for kind in KINDS.values():
        schemas[kind.__name__]["properties"] |= schemas["Labels"]["properties"]
    return schemas


def _loosen_to_requests(schemas: dict[str, Schema]) -> None:
    """The models describe specs. A request may leave to the resolver what a spec must say."""
    for name in ("TrainSpec", "ModelSpec", "OptimizerSpec", "Evaluation", "EvaluateSpec"):
        schemas[name].pop("required", None)
        for field in schemas[name]["properties"].values():
            field.pop("default", None)
    for name in ("SampleSpec", "EvaluateSpec", "ExportSpec", "ProjectSpec"):
        schemas[name]["required"] = ["kind", *schemas[name].get("required", ())]
    schemas["TrainSpec"]["required"] = ["kind", "dataset"]
    augment = schemas["TrainSpec"]["properties"]["augment"]
    listed = {key: augment.pop(key) for key in ("type", "items", "maxItems")}
    augment["anyOf"] = [listed, {"const": "auto"}]
    schemas["ModelSpec"]["properties"]["discriminator"]["enum"] = [*BACKBONES, None]


def _exemplify_replies(paths: Schema, schemas: dict[str, Schema]) -> None:
    whole: dict[str, object] = {}
    for reply in examples.REPLIES:
        name, example = type(reply).__name__, reply.model_dump(mode="json")
        _exemplify_fields(reply, schemas)
        whole[name] = example
        if page := schemas.get(f"Page_{name}_"):
            whole[f"Page_{name}_"] = {"items": [example], "next": None}
            page["properties"]["items"]["examples"] = [[example]]
            page["properties"]["next"]["examples"] = [None]
    operations = (operation for path in paths.values() for operation in path.values())
    for response in (reply for each in operations for reply in each["responses"].values()):
        for media in response.get("content", {}).values():
            if name := media.get("schema", {}).get("$ref", "").removeprefix(_SCHEMAS):
                media["example"] = whole[name]


def _exemplify_fields(example: object, schemas: dict[str, Schema]) -> None:
    """Gives each field in `example`, at any depth, the value that it has there."""
    if isinstance(example, BaseModel) and not isinstance(example, Options):
        fields = schemas[type(example).__name__]["properties"]
        for name, value in example.model_dump(mode="json").items():
            fields[name].setdefault("examples", [value])
            _exemplify_fields(getattr(example, name), schemas)
    elif isinstance(example, list | dict):
        for inner in example.values() if isinstance(example, dict) else example:
            _exemplify_fields(inner, schemas)
