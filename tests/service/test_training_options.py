import io
from itertools import product

import numpy as np

from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.specs import SpecError, resolve
from cdlgan.specs.checks import check_weights_fit
from tests.service.harness import TINY, Service


def test_a_conditional_job_is_fine_tuned_sampled_by_class_and_outlives_its_parent(tmp_path):
    model = {"backbone": "dcgan", "width": 4, "conditional": True}
    with Service(tmp_path) as service:
        service.start()
        parent = service.wait(service.submit(model=model, augment=["color"], r1=1))
        other = {**TINY, "model": {"conditional": False}, "fine_tune": parent["id"]}
        refusal = service.call("POST", "/v1/jobs", 422, json=other)
        assert refusal["errors"][0]["field"] == "model.conditional"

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


def test_fine_tuning_is_refused_just_where_the_real_networks_differ():
    from cdlgan.ranks import Ranks
    from cdlgan.runtime.device import pick_device
    from cdlgan.training.gan import Gan

    methods = [
        {"method": "wgan-gp"},
        {"method": "cfd"},
        *({"method": "cfd", "options": {"critic_outputs": n}} for n in (1, 10, 32)),
    ]
    runs = []
    for method, channels, classes in product(methods, (1, 3), ("ab", "abc")):
        spec = resolve(
            {**TINY, "model": {"backbone": "dcgan", "width": 4, "conditional": True}, **method}
        )
        sizes = {"images": 8, "shard_images": 8, "resolution": 16, "channels": channels}
        info = DatasetInfo(**sizes, classes=list(classes), sha256="0")
        pixels = np.zeros((8, 16, 16, channels), np.uint8)
        gan = Gan(spec, Dataset(info, [pixels], np.arange(8) % 2), Ranks(pick_device("cpu")))
        networks = (gan.generator, gan.discriminator)
        runs.append((spec, info, [t.shape for net in networks for t in net.state_dict().values()]))
    for (*child, shapes), (*parent, had_shapes) in product(runs, runs):
        try:
            check_weights_fit(*child, *parent)
        except SpecError:
            assert shapes != had_shapes
        else:
            assert shapes == had_shapes
