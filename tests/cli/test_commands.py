"""The commands and the client, against one running service."""

import hashlib
import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdlgan.data import import_dataset
from cdlgan.specs.imports import ImportOptions
from cdlgan_cli.client import Client
from cdlgan_cli.errors import DamagedDownload, JobStopped, Refused
from cdlgan_cli.progress import Bar
from tests.cli.helpers import Relay, picture_folder, start
from tests.service.harness import TINY, TOKEN
from tests.service.servers import until

# It stays queued, since no worker has a GPU.
WAITING = {**TINY, "resources": {"device": "cuda"}}


def test_a_folder_gives_what_the_library_imports_from_it(cdlgan, tmp_path):
    folder = picture_folder(tmp_path / "pets", classes=["[red]cat", "dog\x1b[2J"])
    (folder / "dog\x1b[2J" / "loop").symlink_to(folder)
    (folder / "[red]cat" / "gone.png").symlink_to(tmp_path / "nowhere.png")
    (folder / "[red]cat" / "cut\x1b]0;title\a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    Image.new("RGB", (40, 20), "red").save(tmp_path / "outside.png")
    (folder / "[red]cat" / "linked.png").symlink_to(tmp_path / "outside.png")
    options = ImportOptions(fit="pad", resolution=32, subset=41, seed=3, split="all")
    expected = import_dataset(folder, tmp_path / "stored", options)

    flags = [f"--{name}={value}" for name, value in options.model_dump(exclude={"crop"}).items()]
    added = cdlgan("datasets", "add", "Pets", folder, *flags, "--json").json
    assert (added["images"], added["sha256"], added["status"]) == (41, expected.sha256, "ready")
    assert {s["file"] for s in added["skipped"]} == {s.file for s in expected.skipped}
    assert len(added["skipped"]) == 2

    shown = cdlgan("datasets", "show", "pets")
    assert "[red]cat" in shown.out and "skipped [red]cat/gone.png" in shown.err
    assert "\x1b" not in shown.out + shown.err
    assert "exists" in cdlgan("datasets", "add", "pets", folder, ok=False).error
    assert ["pets", "ready", "41"] in [
        row.split()[:3] for row in cdlgan("datasets", "list").out.splitlines()
    ]
    assert Image.open(cdlgan("datasets", "image", "pets", 40).out.strip()).size == (32, 32)
    assert Image.open(cdlgan("datasets", "preview", "pets", "--json").json["file"]).width > 32
    cdlgan("datasets", "delete", "pets")
    assert "no dataset 'pets'" in cdlgan("datasets", "show", "pets", ok=False).error


def test_a_failed_import_gives_its_cause(cdlgan):
    Path("notes.txt").write_text("no pictures here")
    refused = cdlgan("datasets", "add", "notes", "notes.txt", ok=False)
    assert "no images" in refused.error and not refused.out


@pytest.mark.parametrize(
    ("line", "status", "mend"),
    [
        ("datasets add x missing", 1, "no folder or file at missing"),
        ("datasets add x . --resolution 60", 1, "nearest that they can is 64"),
        ("datasets add x .", 1, "is empty"),
        ("datasets add x s3://private/pictures", 1, "CDLGAN_IMPORT_PREFIXES"),
        ("train digts", 1, "Did you mean 'digits'?"),
        ("train my/photos", 1, "no folder or file at my/photos"),
        ("train digits --set model.widht=3", 1, "Did you mean 'width'?"),
        ("train digits --set steps", 1, "FIELD=VALUE"),
        ("train digits --method cdll", 1, "Did you mean 'cdl'?"),
        ("submit missing.yaml", 1, "missing.yaml: No such file"),
        ("jobs show job-0", 1, "no job job-0"),
        ("jobs delete ..", 1, "id is needed"),
        ("jobs list --status done", 1, "succeeded"),
        ("sample job-0 --count 5000", 1, "Set format to npz or zip"),
        ("sample job-0 --set count=.nan", 1, "cannot be sent"),
        ("jobs list --owner \udcff", 1, "cannot be sent"),
        ("jobs show", 2, "See `cdlgan jobs show --help`"),
        ("train digits --steps \x1b[2Jmany", 2, "--steps"),
        ("trian", 2, "train"),
    ],
)
def test_a_mistake_is_one_line_with_the_mend(cdlgan, line, status, mend):
    outcome = cdlgan(*line.split(), ok=False)
    assert outcome.err == outcome.error + "\n" and "\x1b" not in outcome.err
    assert (outcome.status, outcome.out) == (status, "") and mend in outcome.error


@pytest.mark.usefixtures("trained")
def test_a_job_is_submitted_and_controlled(cdlgan):
    Path("spec.yaml").write_bytes(b"\xef\xbb\xbf" + json.dumps(WAITING).encode())
    line = ("submit", "spec.yaml", "--set", "optimizer.g_lr=2e-4", "--idempotency-key", "once")
    first = cdlgan(*line)
    id = first.out.strip()
    assert "No worker can run this job" in first.err
    again = cdlgan(*line, "--json").json
    assert (again["id"], again["spec"]["optimizer"]["g_lr"]) == (id, 2e-4)
    assert id in cdlgan("jobs", "list", "--status", "queued").out

    assert cdlgan("jobs", "pause", id, "--json").json["status"] == "paused"
    assert f"cdlgan jobs resume {id}" in cdlgan("jobs", "wait", id, ok=False).error
    assert cdlgan("jobs", "resume", id, "--steps", 30, "--json").json["spec"]["steps"] == 30
    assert "cancelled" in cdlgan("jobs", "cancel", id).out
    assert cdlgan("jobs", "wait", id, "--json", ok=False).json["status"] == "cancelled"
    cdlgan("jobs", "delete", id)
    cdlgan("jobs", "delete", id, ok=False)


def test_all_that_a_job_made_can_be_had(cdlgan, trained, service):
    id = trained.id
    assert trained.result["weights_sha256"] in cdlgan("jobs", "wait", id).out
    for what in ("logs", "events", "metrics", "artifacts"):
        served = service.items(f"/v1/jobs/{id}/{what}")
        assert cdlgan("jobs", what, id, "--json").json == served
        heading = what in ("metrics", "artifacts")
        assert len(cdlgan("jobs", what, id).out.splitlines()) == len(served) + heading > heading
        if not heading:
            followed = cdlgan("jobs", what, id, "--follow", "--json").out
            assert list(map(json.loads, followed.splitlines())) == served
    model = Path(cdlgan("jobs", "download", id).out.strip())
    (listed,) = service.items(f"/v1/jobs/{id}/artifacts", role="model")
    assert hashlib.sha256(model.read_bytes()).hexdigest() == listed["sha256"]
    cdlgan("jobs", "grid", id, "--out", "new/grid.png")
    assert Image.open("new/grid.png").format == "PNG"


def test_sample_takes_its_format_from_the_file_name(cdlgan, trained):
    drawn = cdlgan("sample", trained.id, "--count", 5, "--checkpoint", 10, "-o", "x.npz", "--json")
    assert np.load(drawn.json["file"])["images"].shape == (5, 16, 16, 1)
    assert drawn.json["result"]["step"] == 10


def test_evaluate_prints_the_scores(cdlgan):
    scores = cdlgan(
        *("evaluate", "--dataset", "gaussian-1d", "--reference", "gaussian-1d", "--samples", 2000)
    )
    name, distance = scores.out.split()
    assert name == "wasserstein_1" and 0 < float(distance) < 0.2


def test_keys_and_the_state_of_the_service(cdlgan, tmp_path):
    token = cdlgan("keys", "create", "viewer", "--role", "read").out.strip()
    assert [(key["name"], key["role"]) for key in cdlgan("keys", "list", "--json").json] == [
        ("viewer", "read")
    ]
    assert "viewer (read)" in cdlgan("status", CDLGAN_TOKEN=token).out
    add = ("datasets", "add", "x", picture_folder(tmp_path / "x", 2))
    assert "role write" in cdlgan(*add, ok=False, CDLGAN_TOKEN=token).error
    cdlgan("keys", "revoke", "viewer")
    assert "revoked" in cdlgan("workers", ok=False, CDLGAN_TOKEN=token).error
    assert len(cdlgan("workers").out.splitlines()) == 2
    assert "cdlgan_workers 1.0" in cdlgan("metrics").out
    assert cdlgan("token").out == TOKEN + "\n"


@pytest.mark.usefixtures("trained")
def test_ctrl_c_leaves_the_job_to_a_running_service_and_says_so(service, client, tmp_path):
    id = client.submit(WAITING).id
    with start(service.environment, tmp_path, "jobs", "wait", id) as waiting:
        assert "No worker can run" in waiting.stderr.readline()
        os.killpg(waiting.pid, signal.SIGINT)
        assert f"Job {id} is still queued" in waiting.stderr.read()
    assert (waiting.returncode, client.cancel(id).attempt) == (130, 0)


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_bar_shows_a_jobs_text_as_text(trained, monkeypatch, capsys, terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, terminal)
    monkeypatch.setenv("TERM", "xterm")
    text = "[red]a[/blue] \x1b]0;title\a"
    with Bar() as bar:
        bar.follow(trained.model_copy(update={"status": "queued", "waiting": text}))
        bar.follow(trained.model_copy(update={"warnings": [text]}))
    out, err = capsys.readouterr()
    assert not out and "\x1b]" not in err and ("\x1b[" in err) == (terminal == "1")
    assert "warning: [red]a[/blue] \\x1b" in err and err.count("[red]a") > 1 and "100% 20/20" in err


def test_a_damaged_download_leaves_the_earlier_file(service, client, trained, tmp_path):
    grid = next(client.artifacts(trained.id, "grid"))
    (key,) = [k for k in service.stored_keys() if trained.id in k and k.endswith(grid.name)]
    path = client.download(trained.id, grid.name, tmp_path / "grid.png")
    sound = path.read_bytes()
    service.overwrite(key, sound[::-1])
    try:
        with pytest.raises(DamagedDownload):
            client.download(trained.id, grid.name, path)
    finally:
        service.overwrite(key, sound)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == sound


def test_a_call_whose_reply_is_lost_is_done_once(service, client, tmp_path):
    def through_a_loss(mark, call):
        with Relay(service.port, mark) as relay, Client(relay.url, TOKEN) as relayed:
            answer = call(relayed)
        assert relay.dropped == 1
        return answer

    before = {job.id for job in client.jobs()}
    job = through_a_loss(b"POST", lambda c: c.submit(WAITING))
    assert {job.id for job in client.jobs()} - before == {job.id}
    through_a_loss(b"DELETE", lambda c: c.delete_job(job.id))
    assert {job.id for job in client.jobs()} == before

    folder = picture_folder(tmp_path / "lost", 4)
    dataset = through_a_loss(b"Idempotency-Key", lambda c: c.upload("lost", folder))
    assert [job.id for job in client.jobs(dataset="lost")] == [dataset.job]
    assert client.wait(dataset.job).result["images"] == 4


def test_lists_go_past_their_first_page(cdlgan, client):
    ids = [client.submit({**WAITING, "dataset": "gaussian-1d"}).id for _ in range(55)]
    listed = cdlgan("jobs", "list", "--kind=train", "--dataset=gaussian-1d", "--limit=0", "--json")
    assert [job["id"] for job in listed.json] == ids[::-1]
    with pytest.raises(Refused) as refusal:
        client.submit({**TINY, "steps": 0})
    assert (refusal.value.status, refusal.value.problems[0].field) == (422, "steps")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_the_client_waits_out_a_restart(service, client, stop):
    id, seen, stopped = client.submit(WAITING).id, [], []

    def wait():
        with pytest.raises(JobStopped) as stop:
            client.wait(id)
        stopped.append(stop.value.job.status)

    followers = [
        threading.Thread(target=work, daemon=True)
        for work in (wait, lambda: [seen.append(event) for event in client.stream_events(id)])
    ]
    for follower in followers:
        follower.start()
    until(lambda: seen)
    service.api.send_signal(stop)
    service.api.wait()
    service.api = service.spawn("api", "--port", str(service.port))
    assert client.cancel(id).status == "cancelled"
    for follower in followers:
        follower.join(30)
    assert stopped == ["cancelled"]
    assert [event.data["status"] for event in seen] == ["queued", "cancelled"]
