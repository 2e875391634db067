"""The job that fault tests disturb, and the check that it came to no harm."""

from tests.service.harness import TINY
from tests.service.servers import until

LONG = {**TINY, "steps": 600, "checkpoint_every": 25, "grid_every": 100}


def outcome(service, id):
    """What must not depend on faults: the weights, every loss, and which files there are."""
    job = service.wait(id)
    artifacts = service.items(f"/v1/jobs/{id}/artifacts")
    return {
        "weights": job["result"]["weights_sha256"],
        "metrics": service.items(f"/v1/jobs/{id}/metrics"),
        "grids": {a["name"]: a["sha256"] for a in artifacts if a["role"] == "grid"},
    }


def under_way(service, spec=LONG, checkpoints=1):
    id = service.submit(spec)
    service.wait(id, lambda _: len(service.checkpoints(id)) >= checkpoints)
    return id


def starting_steps(service, id):
    events = service.items(f"/v1/jobs/{id}/events")
    return [event["data"]["step"] for event in events if event["type"] == "started"]


def assert_unharmed(service, id, undisturbed, attempts):
    assert outcome(service, id) == undisturbed
    assert service.job(id)["attempt"] == attempts
    assert service.statuses(id).count("succeeded") == 1
    if attempts > 1:
        assert starting_steps(service, id)[-1] > 0, "it started over instead of resuming"
    until(lambda: not service.ranks())
