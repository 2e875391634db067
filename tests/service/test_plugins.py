"""The example plug-in through the service."""

from pathlib import Path

import pytest

from cdlgan.specs.text import load_document
from tests.plugin import install_example
from tests.service.harness import TINY, Service

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
PACKAGE = "cdlgan-example 0.1.0"
SCORED = {"extractor": "classifier", "samples": 64}
PLUGGED = {**TINY, "method": "feature-matching", "model": {"backbone": "tiny", "width": 2}}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """An API that has the plug-in, and a worker that has not."""
    folder = tmp_path_factory.mktemp("plugins")
    with Service(folder) as service:
        usual = service.environment.get("PYTHONPATH", "")
        service.environment["PYTHONPATH"] = f"{install_example(folder / 'site')}:{usual}"
        service.start(workers=0)
        service.start_worker("bare", PYTHONPATH=usual)
        yield service


def test_the_openapi_document_lists_plugins_and_loads_no_torch(service):
    schemas = service.call("GET", "/openapi.json")["components"]["schemas"]
    train, model = (schemas[name]["properties"] for name in ("TrainSpec", "ModelSpec"))
    assert train["method"]["x-plugins"] == {"feature-matching": PACKAGE}
    assert "tiny" in model["backbone"]["enum"] and "tiny" in model["discriminator"]["enum"]
    for field, part, option in ((train, "feature-matching", "weight"), (model, "tiny", "depth")):
        reference = field["options"]["x-parts"][part]
        assert reference in field["options"]["anyOf"]
        assert list(schemas[reference["$ref"].rpartition("/")[2]]["properties"]) == [option]
    spec = service.call("POST", "/v1/jobs?dry_run=true", json=PLUGGED)["spec"]
    assert (spec["options"], spec["model"]["options"]) == ({"weight": 1}, {"depth": 1})
    service.call("POST", "/v1/jobs?dry_run=true", 422, json={**PLUGGED, "options": {"weight": -1}})
    assert service.items("/v1/jobs") == []
    assert "libtorch" not in Path(f"/proc/{service.api.pid}/maps").read_text()


def test_a_job_waits_for_a_worker_with_its_plugins_and_holds_up_no_other(service):
    id = service.submit(PLUGGED, priority=9)
    service.wait(service.submit())
    assert "backbone/tiny and method/feature-matching" in service.job(id)["waiting"]

    worker = service.start_worker("plugged")
    assert {each["name"]: each["plugins"] for each in service.items("/v1/workers")} == {
        "bare": {},
        "plugged": {"method/feature-matching": PACKAGE, "backbone/tiny": PACKAGE},
    }
    service.wait(id)
    assert "g_feature_matching" in service.items(f"/v1/jobs/{id}/metrics")[-1]["values"]
    worker.terminate()
    worker.wait()

    uses = [{"kind": "sample"}, {"kind": "export"}, {"kind": "evaluate", **SCORED}]
    ids = [service.submit(use, job=id) for use in uses]
    assert all("plug-in backbone/tiny." in service.job(each)["waiting"] for each in ids)
    worker = service.start_worker("plugged")
    for each in ids:
        service.wait(each)
    assert PACKAGE in service.client.get(f"/v1/jobs/{ids[1]}/artifacts/README.md").text
    worker.terminate()
    worker.wait()


def test_the_example_study_gives_a_table_against_plain_and_cdl(service):
    service.start_worker("plugged")
    spec = load_document((EXAMPLE / "study.yaml").read_bytes())
    spec |= {"base": {**TINY, "evaluation": SCORED}, "seeds": [0]}
    study = service.call("POST", "/v1/studies", 201, json=spec)
    for run in study["jobs"]:
        service.wait(run["id"])
    rows = service.call("GET", f"/v1/studies/{study['id']}/table.json")["rows"]
    scores = {row["values"]["method"]: row["scores"]["fd_classifier"]["mean"] for row in rows}
    assert list(scores) == ["plain", "cdl", "feature-matching"] and len(set(scores.values())) == 3
