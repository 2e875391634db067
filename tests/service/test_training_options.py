import io

import numpy as np

from tests.service.harness import TINY, Service


def test_a_conditional_job_is_fine_tuned_sampled_by_class_and_outlives_its_parent(tmp_path):
    model = {"backbone": "dcgan", "width": 4, "conditional": True}
    with Service(tmp_path) as service:
        service.start()
        parent = service.wait(service.submit(model=model, augment=["color"], r1=1))
        other = {**TINY, "model": {"latent": 3}, "fine_tune": parent["id"]}
        refusal = service.call("POST", "/v1/jobs", 422, json=other)
        assert refusal["errors"][0]["field"] == "model.latent"

        fields = {"model": {}, "augment": ["color"], "r1": 1}
        child = service.wait(service.submit(**fields, fine_tune=parent["id"]))
        assert child["result"]["weights_sha256"] != parent["result"]["weights_sha256"]
        service.call("DELETE", f"/v1/jobs/{parent['id']}", 204)
        service.call("POST", f"/v1/jobs/{child['id']}/resume", json={"steps": 25})
        assert service.wait(child["id"])["result"]["step"] == 25

        def sample(*classes):
            spec = {"kind": "sample", "job": child["id"], "count": 2, "format": "npz"}
            id = service.wait(service.submit(spec, classes=classes))["id"]
            reply = service.client.get(f"/v1/jobs/{id}/artifacts/samples.npz")
            return np.load(io.BytesIO(reply.content))["images"]

        unknown = {"kind": "sample", "job": child["id"], "classes": ["cat"]}
        assert (
            service.call("POST", "/v1/jobs", 422, json=unknown)["errors"][0]["field"] == "classes"
        )
        threes, mixed = sample(3), sample("3", "7")
        assert (threes == mixed).all(axis=(1, 2, 3)).tolist() == [True, False]
