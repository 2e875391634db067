"""Every route, parameter and field of the OpenAPI document has help, and valid examples."""

import jsonschema_rs
import pytest

from cdlgan.specs import resolve, validate
from cdlgan.specs.study import StudySpec
from cdlgan_api.app import create_app
from cdlgan_store.store import Store
from tests.service.harness import Service


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("openapi")) as service:
        return create_app(Store.open(service.settings())).openapi()


def operations(document):
    paths = document["paths"]
    found = {f"{method} {path}": paths[path][method] for path in paths for method in paths[path]}
    assert len(found) > 30
    return found.items()


def fields(document):
    schemas = document["components"]["schemas"]
    found = {
        f"{model}.{name}": field
        for model, schema in schemas.items()
        for name, field in schema.get("properties", {}).items()
    }
    assert {"TrainSpec.steps", "CdlOptions.gamma", "Job.status", "Problem.detail"} <= set(found)
    return found.items()


def parameters(document):
    for route, operation in operations(document):
        for parameter in operation.get("parameters", ()):
            yield f"{route} {parameter['name']}", parameter


def faults(document, schema, examples):
    validator = jsonschema_rs.Draft202012Validator({**schema, "components": document["components"]})
    found = [error.message for example in examples for error in validator.iter_errors(example)]
    return found if examples else ["no example"]


def test_everything_has_help(document):
    bodies = [
        (f"{route} body", operation["requestBody"])
        for route, operation in operations(document)
        if "requestBody" in operation
    ]
    everything = [*operations(document), *parameters(document), *bodies, *fields(document)]
    assert [name for name, part in everything if not part.get("description", "").strip()] == []
    used = {tag for _, operation in operations(document) for tag in operation["tags"]}
    assert used == {tag["name"] for tag in document["tags"]}


def test_every_field_and_required_parameter_has_a_valid_example(document):
    required = [
        (name, each["schema"]) for name, each in parameters(document) if each.get("required")
    ]
    found = {
        name: faults(document, schema, schema.get("examples", ()))
        for name, schema in [*fields(document), *required]
    }
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_every_body_and_reply_has_a_valid_example(document):
    found = {}
    for route, operation in operations(document):
        for place, part in {
            **operation["responses"],
            "body": operation.get("requestBody", {}),
        }.items():
            for kind, media in part.get("content", {}).items():
                if kind.endswith(("json", "yaml")):
                    examples = [each["value"] for each in media.get("examples", {}).values()]
                    examples += [media["example"]] if "example" in media else []
                    found[route, place, kind] = faults(document, media["schema"], examples)
    assert len(found) > 60
    assert {place: wrong for place, wrong in found.items() if wrong} == {}


def test_the_service_itself_accepts_the_example_specs(document):
    def examples(path):
        media = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        return [example["value"] for example in media["examples"].values()]

    kinds = {resolve(given).kind for given in examples("/v1/jobs")}
    assert kinds == {"train", "sample", "evaluate", "export", "project"}
    assert all(validate(StudySpec, given).cells() for given in examples("/v1/studies"))


def test_the_schema_takes_requests_and_their_specs(document):
    request = {"kind": "train", "dataset": "digits", "augment": "auto", "max_seconds": 60}
    request |= {"model": {"conditional": True}, "optimizer": {"g_lr": 1}, "evaluation": {}}
    specs = [request, resolve(request).model_dump(mode="json")]
    assert not faults(document, {"$ref": "#/components/schemas/TrainSpec"}, specs)


def test_the_schema_takes_a_methods_options_and_refuses_unknown_ones(document):
    def wrong(options):
        given = {"kind": "train", "dataset": "digits", "options": options}
        return faults(document, {"$ref": "#/components/schemas/TrainSpec"}, [given])

    assert not wrong({"cocd_weight": 1}) and wrong({"cocd_wieght": 1})
