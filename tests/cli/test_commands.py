"""The commands and the client, against one running service."""

import csv
import gc
import io
import json
import os
import re
import shlex
import signal
import threading
from pathlib import Path

import httpcore
import httpx
import numpy as np
import pytest
from PIL import Image
from typer.main import get_command

from cdlgan import load_model
from cdlgan.data import import_dataset
from cdlgan.formats.files import file_sha256
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.resolver import KINDS
from cdlgan_cli.client import Client
from cdlgan_cli.display.progress import ProgressBar
from cdlgan_cli.errors import DamagedDownload, JobStopped, Refused
from cdlgan_cli.main import app
from cdlgan_store.jobs import service as jobs
from tests.cli.helpers import SMALL, Relay, picture_folder, start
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

    flags = [
        f"--{name}={value}" for name, value in options.model_dump(exclude_defaults=True).items()
    ]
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


def test_an_import_that_asks_for_an_option_gives_a_command_that_works(cdlgan):
    Path("my pets").mkdir()
    for index in range(4):
        Image.new("RGB", (16, 16), (index, 0, 0)).save(f"my pets/{index}.png")
    rows = "".join(f"{index}.png,{'ab'[index % 2]},{'xy'[index // 3]}\n" for index in range(4))
    Path("my pets/pets.csv").write_text(f"file,breed,coat\n{rows}")
    error = cdlgan("train", "my pets", "--resolution", 32, ok=False).error
    add, train = map(shlex.split, re.findall("`cdlgan (.*?)`", error.replace("VALUE", "coat")))
    added = cdlgan(*add, "--json").json
    assert (added["classes"], added["class_counts"], added["resolution"]) == (
        ["x", "y"],
        [3, 1],
        32,
    )
    assert train == ["train", added["name"]]
    more = ("datasets", "add", "more", "my pets", "--label-column", "breed", "--json")
    grown = cdlgan(*more, "--base", added["name"]).json
    assert (grown["classes"], grown["duplicates"]) == (["a", "b", "x", "y"], 4)


def test_options_that_are_not_set_leave_the_name_of_a_trained_folder_as_released():
    released = '{"resolution":32,"fit":"crop","crop":null,"split":null,"subset":null,"seed":0}'
    assert ImportOptions(resolution=32, background="fff000").model_dump_json() != released
    assert ImportOptions(resolution=32).model_dump_json() == released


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
        ("train digits --time 90", 2, "such as 90s"),
        ("train digits --time 1h --set max_seconds=5", 2, "one or the other"),
        ("jobs show job-0", 1, "no job job-0. `cdlgan jobs list` lists them"),
        ("datasets preview cifar10", 1, "run `cdlgan datasets add cifar10`"),
        ("sample job-0 -o x.jpg", 2, "End --out in .png"),
        ("sample job-0 --format npz -o x.png", 2, "--out ends in .png"),
        ("export job-0 --format onnx -o x.safetensors", 2, "--out ends in .safetensors"),
        ("export job-0 -o ..", 1, "not empty"),
        ("jobs delete ..", 1, "id is needed"),
        ("jobs list --status done", 1, "succeeded"),
        ("sample job-0 --count 5000", 1, "Set format to npz or zip"),
        ("sample job-0 --set count=.nan", 1, "count: "),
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
    assert file_sha256(model) == listed["sha256"]
    cdlgan("jobs", "grid", id, "--out", "new/grid.png")
    assert Image.open("new/grid.png").format == "PNG"

    steps = [point["step"] for point in service.items(f"/v1/jobs/{id}/metrics")]
    assert cdlgan("jobs", "metrics", id, "-o", "tables/").out == f"tables/{id}-metrics.csv\n"
    with Path(f"tables/{id}-metrics.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == steps
    cdlgan("jobs", "metrics", id, "--format", "tensorboard", "-o", "logs")
    (log,) = Path("logs", id).glob("*tfevents*")
    assert log.read_bytes() == service.client.get(f"/v1/jobs/{id}/metrics.tfevents").content


def test_fine_tuning_takes_the_networks_of_its_source(cdlgan, trained):
    line = ("train", "digits", "--steps", 1, "--set", "evaluation=null", "--json")
    job = cdlgan(*line, "--set", f"fine_tune={trained.id}").json
    assert job["spec"]["model"] == trained.spec["model"]
    assert cdlgan(*line, "--set", f"fine_tune={trained.id}").json == job


def test_a_job_of_an_earlier_release_is_fine_tuned(cdlgan, service):
    line = ("train", "digits", "--steps", 1, "--set", "evaluation=null", "--json")
    as_then = (*line, *SMALL, "--set", "model={overshoot: 0, d_gain: 1}")
    source = cdlgan(*as_then).json
    then = {k: v for k, v in source["spec"]["model"].items() if k not in ("overshoot", "d_gain")}
    with service.database().exclusive() as session:
        jobs.get(session, source["id"]).spec = {**source["spec"], "model": then}
    tuned = cdlgan(*line, "--set", f"fine_tune={source['id']}").json
    assert tuned["spec"]["model"] == source["spec"]["model"]


def test_saving_follows_a_link_and_replaces_only_plain_files(cdlgan, trained):
    os.mkfifo("pipe")
    assert "Not a plain file" in cdlgan("jobs", "grid", trained.id, "-o", "pipe", ok=False).error
    Path("latest.png").symlink_to("kept.png")
    cdlgan("jobs", "grid", trained.id, "-o", "latest.png")
    assert Path("pipe").is_fifo() and Path("latest.png").is_symlink()
    assert Image.open("kept.png").format == "PNG"


def test_sample_takes_its_format_from_the_file_name(cdlgan, trained):
    drawn = cdlgan("sample", trained.id, "--count", 5, "--checkpoint", 10, "-o", "x.npz", "--json")
    assert np.load(drawn.json["file"])["images"].shape == (5, 16, 16, 1)
    assert drawn.json["result"]["step"] == 10


def test_sample_makes_an_animation_through_seeds(cdlgan, trained):
    options = ("--seeds", "4,7-8", "--frames", 2, "--truncation", 0.5, "-o", "x.webp", "--json")
    spec = cdlgan("sample", trained.id, *options).json["spec"]
    assert (spec["seeds"], spec["truncation"], spec["frames"]) == ([4, 7, 8], 0.5, 2)
    assert Image.open("x.webp").is_animated
    assert "not conditional" in cdlgan("sample", trained.id, "--class", "3", ok=False).error


def test_export_saves_a_folder_that_the_library_loads(cdlgan, trained):
    files = cdlgan("export", trained.id, "-o", "model-v1.0").out.split()
    assert sorted(files) == sorted(map(str, Path("model-v1.0").iterdir())) and len(files) == 3
    assert load_model(Path("model-v1.0")).sample(2).shape == (2, 16, 16, 1)
    alone = cdlgan("export", trained.id, "-o", "g.onnx", "--json").json
    assert (alone["spec"]["format"], alone["files"]) == ("onnx", ["g.onnx"])


def test_the_tab_key_completes_commands_options_and_ids(cdlgan, trained):
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        return cdlgan(_CDLGAN_COMPLETE="complete_bash", **words).out.split()

    assert completed("cdlgan ex") == ["export"]
    assert completed("cdlgan train --ti") == ["--time"]
    assert completed(f"cdlgan jobs show {trained.id[:-2]}") == [trained.id]


# Between them these use every route and filter. Most are refused, which shows as much.
EVERY_ROUTE = """
submit spec.json; submit spec.json --dry-run
jobs show x; jobs pause x; jobs resume x; jobs cancel x; jobs delete x --force
jobs list --status queued --kind x --owner x --dataset x --parent x --study x
jobs list --method x --tag x --search x --since 1d --until 1d --sort score --score-kind x
jobs label x; jobs grid {job} --thumbnail; usage; keys cap x; datasets delete x --dry-run
prune --older-than 1d --owner x --dry-run; study plot x --score x --cells x -o x.json
jobs logs x; jobs events x; jobs artifacts x --role x; jobs grid x; jobs download {job}
jobs metrics x --points 5; jobs metrics x --format csv; jobs metrics x --format tensorboard
study submit study.json; study list --owner x; study show x; study cancel x
study delete x --force; study table {study}; study plot x --score x --cells x
datasets add x s3://x/x --resolution 32 --crop 9 --split all --subset 1 --seed 1
datasets add x s3://x/x --fit pad --base y --background red --classes-from none --keep-masks
datasets add x s3://x/x --label-table x --label-column x --pages all --axes NHW
datasets add x s3://x/x --black-level -1 --white-level 1
datasets list; datasets show x; datasets preview x; datasets image x 0; datasets delete x --force
models add x ./spec.json; models add x {job} --checkpoint 1; models list; models show x
models download kept; models delete x --force
evaluate {job} --reference ./spec.json --resolution 32
keys create x --role x; keys list; keys revoke x; status; workers; metrics
"""


def test_every_route_has_a_command(cdlgan, service, trained, monkeypatch):
    sent, send = [], httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda c, r, **k: sent.append(r) or send(c, r, **k))
    Path("spec.json").write_text('{"kind": "train", "dataset": "x"}')
    Path("study.json").write_text('{"base": {"dataset": "x"}}')
    study = service.call("POST", "/v1/studies", 201, json={"base": WAITING})["id"]
    service.call("POST", "/v1/models", 201, params={"name": "kept", "job": trained.id})
    for line in re.split(r"[;\n]", EVERY_ROUTE.format(job=trained.id, study=study).strip()):
        cdlgan(*line.split(), ok=None)
    cdlgan("study", "cancel", study)
    paths = service.call("GET", "/openapi.json")["paths"]
    missed = []
    for path in [path for path in paths if path.startswith("/v1/")]:
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        for method, operation in paths[path].items():
            made = [r.url for r in sent if r.method == method.upper()]
            urls = [url for url in made if re.fullmatch(pattern, url.path)]
            offered = {p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"}
            unused = offered - {"cursor", "limit"} - {name for url in urls for name in url.params}
            missed += [(method, path, unused)] if unused or not urls else []
    assert missed == [] and len(paths) > 20
    assert set(KINDS) <= set(get_command(app).commands)


def test_jobs_are_named_found_and_changed_together(cdlgan, client, trained, monkeypatch):
    twins = [client.submit({**WAITING, "name": "a twin", "tags": ["old"]}).id for _ in range(2)]
    assert all(id in cdlgan("jobs", "delete", "a twin", ok=False).error for id in twins)
    cdlgan("jobs", "label", twins[0][:12], "--name", "first", "--tag", "kept", "--notes", "a\nb")
    shown = cdlgan("jobs", "show", "first", "--json").json
    assert (shown["id"], shown["tags"], shown["title"]) == (twins[0], ["old", "kept"], "first")
    assert client.job(trained.id).title.startswith("digits, ") and shown["place"]

    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert twins[1] in cdlgan("jobs", "cancel", "--tag", "old", ok=False).err
    assert client.job(twins[1]).status == "queued"
    assert cdlgan("jobs", "cancel", "--tag", "old", "--json").json == {"cancelled": twins[::-1]}
    for unclear in ([], ["--search", " "], ["first", "--tag", "old"]):
        assert cdlgan("jobs", "delete", *unclear, "--yes", ok=False).status == 2
    assert cdlgan("jobs", "delete", "--tag", "old", "-y", "--json").json == {"deleted": twins[::-1]}

    assert max(Image.open(io.BytesIO(client.thumbnail(trained.id))).size) == 96
    size = sum(file.size for file in client.artifacts(trained.id))
    assert client.job(trained.id).stored_bytes == size
    usage = cdlgan("keys", "cap", "admin", "--max-bytes", "1.5TB", "--json").json
    assert usage["max_bytes"] == 15 * 10**11 and usage["job_bytes"] >= size
    assert usage["device_hours"] > 0 and usage["dataset_bytes"] > 0
    cdlgan("keys", "cap", "admin", "--max-bytes", "none")
    assert [use["max_bytes"] for use in cdlgan("usage", "--json").json][:1] == [None]
    assert trained.id in cdlgan("prune", "--older-than", "0s", "--dry-run").out
    assert client.dependents("digits").trained >= 1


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
    with ProgressBar() as bar:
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
    ids = [client.submit({**WAITING, "dataset": "gaussian-1d", "model": {}}).id for _ in range(55)]
    listed = cdlgan("jobs", "list", "--kind=train", "--dataset=gaussian-1d", "--limit=0", "--json")
    assert [job["id"] for job in listed.json] == ids[::-1]
    with pytest.raises(Refused) as refusal:
        client.submit({**TINY, "steps": 0})
    assert (refusal.value.status, refusal.value.problems[0].field) == (422, "steps")


def restart(service, stop):
    """Returns with the API still down, so that the next call meets the outage."""
    service.api.send_signal(stop)
    service.api.wait()
    service.api = service.spawn("api", "--port", str(service.port))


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
    restart(service, stop)
    assert client.cancel(id).status == "cancelled"
    for follower in followers:
        follower.join(30)
    assert stopped == ["cancelled"]
    assert [event.data["status"] for event in seen] == ["queued", "cancelled"]


@pytest.mark.parametrize("dropped_by", ["wait", "a loop"])
def test_a_dropped_stream_may_be_collected_at_any_moment(service, monkeypatch, dropped_by):
    # Its own client, which is not closed: after a deadlock that would hang too.
    client, answers = Client(service.url, TOKEN), []
    id = client.submit(WAITING).id
    assign = httpcore.ConnectionPool._assign_requests_to_connections
    cycle = []
    if dropped_by == "wait":
        with pytest.raises(JobStopped) as stop:
            client.wait(id, lambda job: client.cancel(id))
        cycle += [cycle, stop.value]
        del stop
    else:
        cycle += [cycle, client.stream_events(id)]
        next(cycle[1])
        client.cancel(id)
    held = [cycle]
    del cycle

    def collect_under_the_pools_lock(pool):
        held.clear()
        gc.collect()
        return assign(pool)

    monkeypatch.setattr(httpcore.ConnectionPool, assign.__name__, collect_under_the_pools_lock)
    caller = threading.Thread(target=lambda: answers.append(client.job(id).status), daemon=True)
    caller.start()
    caller.join(20)
    assert answers == ["cancelled"] and not held
    client.connection.close()


def test_a_killed_api_costs_no_job_event_or_byte(service, client, tmp_path):
    before = {job.id for job in client.jobs()}
    restart(service, signal.SIGKILL)
    # Wide, so that its checkpoint is more than the sockets can hold.
    wide = {
        "model": {"backbone": "dcgan", "width": 256},
        "batch_size": 2,
        "steps": 2,
        "grid_every": 1,
    }
    id, seen = client.submit({**TINY, **wide}).id, []
    assert {job.id for job in client.jobs()} - before == {id}

    for event in client.stream_events(id):
        seen.append(event)
        if event.data.get("status") == "running":
            restart(service, signal.SIGKILL)
    stored = list(client.events(id))
    # Only the newest progress is stored.
    assert [event for event in seen if event.type != "progress" or event in stored] == stored
    assert stored[-1].data["status"] == "succeeded"

    (checkpoint,), counts = client.artifacts(id, "checkpoint"), []

    def kill_once(done, total):
        if not counts:
            restart(service, signal.SIGKILL)
        counts.append(done)

    path = client.download(id, checkpoint.name, tmp_path / "checkpoint", kill_once)
    assert counts != sorted(counts), "The download was never cut."
    assert file_sha256(path) == checkpoint.sha256 and list(tmp_path.iterdir()) == [path]
