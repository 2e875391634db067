from tests.service.harness import Service, pixels_of

TIMED = {
    "dataset": "gaussian-1d",
    "max_seconds": 12,
    "optimizer": {"decay": "linear"},
    "evaluation": {"samples": 256},
}


def test_a_timed_run_learns_its_steps_can_be_repeated_and_keeps_its_place_in_a_study(tmp_path):
    with Service(tmp_path) as service:
        service.start(workers=0)
        study = service.call("POST", "/v1/studies", 201, json={"base": TIMED})
        path, (run,) = f"/v1/studies/{study['id']}", study["jobs"]
        assert run["steps"] is service.job(run["id"])["spec"]["steps"] is None

        service.start_worker()
        job = service.wait(run["id"])
        steps = job["result"]["step"]
        assert (job["spec"]["steps"], job["spec"]["max_seconds"]) == (steps, None)
        assert (job["request"]["max_seconds"], job["progress"]["total"]) == (12, steps)
        again = service.wait(service.submit(job["spec"]))
        assert again["result"]["weights_sha256"] == job["result"]["weights_sha256"]

        (finished,) = service.call("GET", path)["jobs"]
        assert (finished["outcome"], finished["steps"]) == ("succeeded", steps)
        assert pixels_of(service.client.get(f"{path}/plot.png")).std() > 0
        service.call("POST", f"/v1/jobs/{job['id']}/resume", json={"max_seconds": 28})
        assert service.wait(job["id"])["spec"]["steps"] > steps
        assert service.call("GET", path)["jobs"][0]["scores"] == finished["scores"] != {}
