"""What FastAPI cannot see for the OpenAPI document: bodies that are read as YAML, and examples."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ValidationError
from pydantic.json_schema import models_json_schema

from cdlgan.specs.methods import METHODS
from cdlgan_api import examples, problems

DESCRIPTION = (
    "Press **Authorize** and give a key to try the calls. Bodies are JSON or YAML, and unknown "
    "fields and query parameters are refused. A list gives `items` and `next`; pass `next` as "
    "`cursor` until it is null."
)
TAGS = [
    {"name": name, "description": description}
    for name, description in {
        "jobs": "Train, sample, score and export.",
        "job outputs": "What a job has said and made, while it runs too.",
        "studies": "Matrices of training jobs, with their tables.",
        "datasets": "Pictures to train on.",
        "keys": "Who may do what.",
        "monitoring": "Workers, gauges and health.",
    }.items()
]

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_BINARY = {"type": "string", "format": "binary"}
_OPTIONS = list(dict.fromkeys(method.options for method in METHODS.values()))
# Each model that a body may hold, with the examples of that body.
_bodies: dict[type[BaseModel], Iterable[object]] = {options: [{}] for options in _OPTIONS}


def _any_of(models: Iterable[type[BaseModel]]) -> Schema:
    return {"anyOf": [{"$ref": _SCHEMAS + model.__name__} for model in models]}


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
    models = list(models)
    _bodies.update(dict.fromkeys(models, named_examples.values()))
    media = {
        "schema": _any_of(models),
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
    body = {
        "description": "The file itself, not a form. Send a folder as a tar.",
        "content": {"application/octet-stream": {"schema": _BINARY}},
    }
    return {"parameters": parameters, "requestBody": body}


def bytes_of(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": _BINARY} for media_type in media_types}}}


def complete(app: FastAPI) -> None:
    generate = app.openapi

    @cache
    def completed() -> Schema:
        document = generate()
        schemas = document["components"]["schemas"]
        schemas.update(_body_schemas())
        _exemplify_bodies(schemas)
        _exemplify_replies(document["paths"], schemas)
        return document

    app.openapi = completed  # type: ignore[method-assign]


def _body_schemas() -> dict[str, Schema]:
    models: list[type[BaseModel]] = [*_bodies, problems.Problem]
    _, found = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_SCHEMAS + "{model}",
    )
    schemas: dict[str, Schema] = found["$defs"]
    # A recipe fills in the rest before the models see it.
    schemas["TrainSpec"]["required"] = ["kind", "dataset"]
    for name in ("ModelSpec", "OptimizerSpec"):
        schemas[name].pop("required", None)
    # The method decides which model checks its options.
    options = schemas["TrainSpec"]["properties"]["options"]
    del options["$ref"]
    options.update(_any_of(_OPTIONS))
    return schemas


def _exemplify_bodies(schemas: dict[str, Schema]) -> None:
    for model, given in _bodies.items():
        for example in given:
            # A body's examples are for any of its models.
            with suppress(ValidationError):
                _exemplify_fields(model.model_validate(example), schemas)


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
    if isinstance(example, BaseModel):
        fields = schemas[type(example).__name__]["properties"]
        for name, value in example.model_dump(mode="json").items():
            fields[name].setdefault("examples", [value])
            _exemplify_fields(getattr(example, name), schemas)
    elif isinstance(example, list | dict):
        for inner in example.values() if isinstance(example, dict) else example:
            _exemplify_fields(inner, schemas)
