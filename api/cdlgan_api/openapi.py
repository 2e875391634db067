"""The parts of the OpenAPI document that FastAPI cannot see, since routes read bodies as YAML."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from cdlgan_api import problems

_SCHEMAS = "#/components/schemas/"
_BINARY = {"type": "string", "format": "binary"}
_unseen_models: list[type[BaseModel]] = [problems.Problem]

PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {problems.MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}},
    }
    for status, description in (("4XX", "Refused."), ("503", "The database or storage is down."))
}


def document_body(
    models: Iterable[type[BaseModel]], *examples: object, required: bool = True
) -> dict[str, Any]:
    models = list(models)
    _unseen_models.extend(models)
    media = {
        "schema": {"anyOf": [{"$ref": _SCHEMAS + model.__name__} for model in models]},
        "examples": {str(index): {"value": value} for index, value in enumerate(examples, 1)},
    }
    content = {"application/json": media, "application/yaml": media}
    return {"requestBody": {"required": required, "content": content}}


def upload_body(options: type[BaseModel]) -> dict[str, Any]:
    """Raw bytes, with the model's fields as query parameters."""
    parameters = [
        {"name": name, "in": "query", "description": field.get("description", ""), "schema": field}
        for name, field in options.model_json_schema()["properties"].items()
    ]
    body = {"content": {"application/octet-stream": {"schema": _BINARY}}}
    return {"parameters": parameters, "requestBody": body}


def bytes_of(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": _BINARY} for media_type in media_types}}}


def complete(app: FastAPI) -> None:
    generate = app.openapi

    def with_unseen_models() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema(
            [(model, "validation") for model in _unseen_models],
            ref_template=_SCHEMAS + "{model}",
        )
        for schema in schemas["$defs"].values():
            # A recipe fills in the rest before the models see it.
            if "recipe" in schema.get("properties", ()):
                schema["required"] = ["kind", "dataset"]
            elif schema.get("title") in ("ModelSpec", "OptimizerSpec"):
                del schema["required"]
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    app.openapi = with_unseen_models  # type: ignore[method-assign]
