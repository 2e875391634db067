"""The manifests. Their schemas come with `pip install '.[schemas]'`."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from cdlgan_store.settings import Settings
from cdlgan_worker.worker import HAND_BACK_SECONDS
from tests.deploy.stack import ROOT
from tests.service.harness import Service

MANIFESTS = {
    (document["kind"], document["metadata"]["name"]): document
    for path in sorted(ROOT.glob("deploy/kubernetes/*.yaml"))
    for document in YAML(typ="safe").load_all(path)
}
RULE = MANIFESTS["ScaledObject", "cdlgan-worker"]


def misspelt(document):
    return {**document, "spec": {**document["spec"], "replica": 1}}


def test_the_manifests_meet_kubernetes_schemas():
    schemas = pytest.importorskip("kubernetes_validate")
    for document in MANIFESTS.values():
        if document is not RULE:
            schemas.validate(document, "1.37", strict=True)
            with pytest.raises(schemas.ValidationError):
                schemas.validate(misspelt(document), "1.37", strict=True)


def test_the_rule_meets_kedas_schema():
    model = pytest.importorskip("cloudcoil.models.keda.v1alpha1").ScaledObject
    model.model_validate(RULE, extra="forbid")
    with pytest.raises(ValueError, match="replica"):
        model.model_validate(misspelt(RULE), extra="forbid")


def test_the_rule_reads_real_gauges_and_its_pods_have_time_to_hand_back(tmp_path):
    pod = MANIFESTS["Deployment", RULE["spec"]["scaleTargetRef"]["name"]]["spec"]["template"][
        "spec"
    ]
    assert pod["terminationGracePeriodSeconds"] >= HAND_BACK_SECONDS + 10
    (worker,) = pod["containers"]
    for variable in worker["env"]:
        assert variable["name"].removeprefix("CDLGAN_").lower() in Settings.model_fields
    triggers = [trigger["metadata"] for trigger in RULE["spec"]["triggers"]]
    assert triggers[0]["threshold"] == worker["resources"]["limits"]["nvidia.com/gpu"]

    with Service(tmp_path) as service:
        service.start(workers=0)
        served = text_string_to_metric_families(service.client.get("/metrics").text)
    read = set(re.findall(r"cdlgan_\w+", str(triggers)))
    assert {"cdlgan_busy_gpus"} < read <= {family.name for family in served}
