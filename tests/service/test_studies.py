"""Studies, with no worker: the tests end the runs themselves, with known scores."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cdlgan.specs import SpecError, validate
from cdlgan.specs.study import StudySpec
from cdlgan.specs.text import load_document
from cdlgan_api import study_results
from cdlgan_api.schemas import Run
from cdlgan_api.study_plots import Curve, mean_curve
from cdlgan_store.jobs import lifecycle, metrics
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.outcomes import Outcome
from tests.service.harness import TINY, Service, pixels_of
from tests.service.test_requests import client_with

ROOT = Path(__file__).parents[2]
STUDY = {
    "name": r"$\oops$",
    "base": TINY,
    "variants": {"=1+1": {"method": "plain"}, r"_$\b{$": {"options.cocd_weight": 2}},
    "vary": {"model.width": [4, 8]},
    "seeds": [5, 6, 7],
}


@pytest.fixture(scope="module")
def api(backend, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("studies"), backend, max_queued_jobs=30) as service:
        service.start(workers=0)
        yield service
        assert "Traceback" not in service.logs()


@pytest.fixture
def service(api):
    yield api
    for what in ("studies", "jobs", "keys"):
        for item in api.items(f"/v1/{what}"):
            api.call("DELETE", f"/v1/{what}/{item.get('id') or item['name']}", 204)


@pytest.fixture(scope="module")
def end(api):
    database = api.database()

    def end(id, score=None, **more):
        """Succeeds with that score, or else fails."""
        result = score and {"scores": {"fd": score}, "train_seconds": score / 2, **more}
        with database.exclusive() as session:
            point = {"fd": score or 99, "train_seconds": 1}
            metrics.append(session, id, "scores", {10: {"fd": 500, "train_seconds": 0}, 20: point})
            ending = Outcome(kind="succeeded" if score else "failed", reason="why", result=result)
            lifecycle.end_attempt(session, jobs.get(session, id), ending, 1)

    yield end
    database.engine.dispose()


def cells_of(document):
    return validate(StudySpec, document).cells()


def test_each_run_is_the_job_that_its_spec_would_give(service):
    study = service.call("POST", "/v1/studies", 201, json=STUDY)
    assert (study["status"], study["runs"]) == ("queued", {"queued": 12})
    alone = service.job(
        service.submit(seed=6, model={"backbone": "dcgan", "width": 8}, options={"cocd_weight": 2})
    )
    (run,) = [r for r in study["jobs"] if (r["cell"], r["seed"]) == (r"_$\b{$, model.width=8", 6)]
    assert service.job(run["id"])["spec"] == alone["spec"]
    queued = service.items("/v1/jobs", study=study["id"])[::-1]
    assert [job["spec"]["seed"] for job in queued] == [5] * 4 + [6] * 4 + [7] * 4
    assert {job["study"] for job in queued} == {study["id"]}


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"vary": {"model.widht": [4]}}, "vary.model.widht", "widht=4'.*Did you mean 'width'"),
        ({"vary": {"dataset": ["digits", "digts"]}}, "vary.dataset", "=digts'.*mean 'digits'"),
        ({"variants": {"a": None, "b": {"ema": 2}}}, "variants.b.ema", "'b, model.width=4'"),
        ({"vary": {"resources.processes": [1, 3]}}, "base.batch_size", "processes=3'.*Try 9"),
        ({"vary": {"method": ["cdl"]}}, "variants.=1+1.method", "set by vary"),
        ({"vary": {"model": [{}], "model.width": [4]}}, "vary.model.width", "overlaps"),
        ({"vary": {"model": {"backbone": "dcgan", "width": [4]}}}, "vary.model", "dotted path"),
        ({"vary": {"loss": ["hinge", "Hinge"]}}, "vary", "twice"),
        ({"vary": {"seed": [1, 2]}}, "vary.seed", "under seeds"),
        ({"vary": {"steps": list(range(1, 168))}}, "", "1,002 runs"),
        ({"seeds": [1, 1]}, "seeds", "repeated"),
        ({"seeds": 3}, "seeds", "List"),
        ({"name": "a\0"}, "name", "one line.*U.0000"),
        ({"name": "a\nb"}, "name", "one line"),
        ({"variants": {"a b": None, "a\xa0b": None}}, "variants", "white space"),
        ({"base": {**TINY, "kind": "sample"}}, "base.kind", "train"),
    ],
)
def test_a_wrong_study_names_the_cause_and_queues_nothing(api, change, field, words):
    (error,) = api.call("POST", "/v1/studies", 422, json={**STUDY, **change})["errors"]
    assert error["field"] == field and re.search(words, error["message"])
    assert api.items("/v1/jobs") == api.items("/v1/studies") == []


def test_a_study_is_queued_once_and_only_if_all_of_it_fits(service):
    def send(spec, expect, key):
        return service.call(
            "POST", "/v1/studies", expect, json=spec, headers={"Idempotency-Key": key}
        )

    assert send(STUDY, 201, "a") == send(STUDY, 201, "a")
    send({**STUDY, "seeds": [0]}, 409, "a")
    send({**STUDY, "seeds": [0, 1, 2, 3, 4]}, 429, "b")
    assert len(service.items("/v1/jobs", kind="train")) == 12


def test_the_table_accounts_for_every_run(service, end):
    study = service.call("POST", "/v1/studies", 201, json=STUDY)
    path, ids = f"/v1/studies/{study['id']}", [run["id"] for run in study["jobs"]]
    service.call("GET", f"{path}/plot.png", 404)
    for id, score in zip(ids, [1, 2, 6, 4, None, 50, 3, None, 5], strict=False):
        end(id, score, step=20)
    service.call("DELETE", f"/v1/jobs/{ids[5]}", 204)
    service.call("POST", f"/v1/jobs/{ids[7]}/resume", json={"steps": 40})
    end(ids[7], 80, step=40)
    # This one had finished, and its figure stays.
    service.call("POST", f"/v1/jobs/{ids[0]}/resume", json={"steps": 40})
    end(ids[0], 90, step=40)
    service.call("POST", f"/v1/jobs/{ids[9]}/cancel")

    study = service.call("GET", path)
    assert study["table"] == service.call("GET", f"{path}/table.json")
    assert service.items("/v1/studies")[0].items() <= study.items()
    rows = study["table"]["rows"]
    assert [row["scores"]["fd"] for row in rows] == [
        {"mean": 3, "std": pytest.approx(np.std([1, 2, 6], ddof=1)), "n": 3},
        {"mean": 4, "std": None, "n": 1},
        {"mean": 4, "std": pytest.approx(2**0.5), "n": 2},
        {"mean": None, "std": None, "n": 0},
    ]
    assert [{name: n for name, n in row["runs"].items() if n} for row in rows] == [
        {"succeeded": 3},
        {"succeeded": 1, "failed": 1, "deleted": 1},
        {"succeeded": 2, "extended": 1},
        {"unfinished": 2, "cancelled": 1},
    ]
    records = list(csv.DictReader(io.StringIO(service.client.get(f"{path}/table.csv").text)))
    wanted = {"variant": "'=1+1", "model.width": "8", "fd_mean": "4.0", "fd_std": "", "failed": "1"}
    assert wanted.items() <= records[1].items()
    assert service.client.get(f"{path}/table.md").text.splitlines()[2:4] == [
        "| =1+1 | 4 | 3 ± 2.6 | 1.5 ± 1.3 | 3 | 0 | 0 | 0 | 0 | 0 |",
        "| =1+1 | 8 | 4 (1 of 3) | 2 (1 of 3) | 1 | 1 | 0 | 0 | 1 | 0 |",
    ]

    assert pixels_of(service.client.get(f"{path}/plot.png?against=time")).std() > 0
    assert "Choose from: fd" in service.call("GET", f"{path}/plot.png?score=kl", 422)["detail"]
    service.call("GET", f"{path}/plot.png?cells=none", 422)
    (panel,) = service.call("GET", f"{path}/curves")["panels"]
    assert [cell["mean"][-1] for cell in panel["cells"]] == [[20, 3], [20, 4], [20, 4]]

    assert study["status"] == "running"
    cancelled = service.call("POST", f"{path}/cancel")
    assert cancelled["status"] == "cancelled" and cancelled["table"]["rows"][:3] == rows[:3]
    assert service.call("POST", f"{path}/cancel") == cancelled


def test_the_table_says_what_its_scores_are_from(service, end):
    base = {**TINY, "evaluation": {"extractor": "classifier"}}
    request = {"base": base, "seeds": [0, 1], "tags": ["paper"]}
    study = service.call("POST", "/v1/studies", 201, json=request)
    assert len(service.items("/v1/jobs", tag="paper")) == 2
    path = f"/v1/studies/{study['id']}/table"
    basis = {
        "reference": "digits",
        "reference_sha256": "1" * 64,
        "extractor": "classifier",
        "extractor_sha256": "2" * 64,
        "samples": 500,
        "reference_samples": 1797,
    }
    # An older report holds no name.
    end(study["jobs"][0]["id"], 1, step=20, score_report={**basis, "reference": None})
    assert service.call("GET", f"{path}.json")["rows"][0]["scored_with"] == [basis]
    (record,) = csv.DictReader(io.StringIO(service.client.get(f"{path}.csv").text))
    assert {name: record[name] for name in basis} == {k: str(v) for k, v in basis.items()}

    end(study["jobs"][1]["id"], 2, step=20, score_report={**basis, "reference_sha256": "3" * 64})
    head, _, row = service.client.get(f"{path}.md").text.splitlines()
    assert head.endswith("| reference | extractor |")
    assert row.endswith("| digits (11111111); digits (33333333) | classifier |")
    figures = service.call("GET", f"{path}.json")["rows"][0]["scores"].values()
    assert [(figure["mean"], figure["n"]) for figure in figures] == [(1, 1), (2, 1)]
    panels = service.call("GET", f"/v1/studies/{study['id']}/curves")["panels"]
    assert [panel["cells"][0]["mean"][-1][1] for panel in panels] == [1, 2]
    assert pixels_of(service.client.get(f"/v1/studies/{study['id']}/plot.png")).std() > 0


@pytest.mark.parametrize(
    ("pasted", "name"),
    [
        ("CDL\xa0vs\u202fplain\u3000GAN", "CDL vs plain GAN"),
        ("\ufeff a\tb\u200b\r\n", "a b"),
        ("\u0645\u06cc\u200c\u0634\u0648\u062f", "\u0645\u06cc\u200c\u0634\u0648\u062f"),
    ],
)
def test_a_pasted_name_is_taken_as_it_looks(pasted, name):
    spec = validate(StudySpec, {"name": pasted, "base": TINY, "variants": {pasted: None}})
    assert [spec.name, *(cell.place.name for cell in spec.cells())] == [name, name]


def test_only_its_owner_or_an_admin_changes_a_study(service):
    reader = client_with(service, "reader", "read")
    ann, bob = (client_with(service, name, "write") for name in ("ann", "bob"))
    path = ann.post("/v1/studies", content="base: {dataset: digits, seed: 9}").headers["location"]
    assert [run["seed"] for run in reader.get(path).json()["jobs"]] == [9]
    refused = [reader.post("/v1/studies", json=STUDY), bob.post(f"{path}/cancel"), bob.delete(path)]
    assert [reply.status_code for reply in refused] == [403] * 3
    assert len(service.items("/v1/jobs", owner="ann")) == 1
    assert service.items("/v1/studies", owner="bob") == []
    assert ann.delete(path).status_code == 204 and ann.get(path).status_code == 404
    assert service.items("/v1/jobs", owner="ann") == []


def test_a_value_that_is_left_to_the_resolver_names_its_cell_as_it_was_given():
    cells = cells_of({"base": TINY, "vary": {"augment": ["Auto", []]}})
    assert [cell.place.name for cell in cells] == ["augment=auto", "augment=[]"]


def test_a_mean_curve_is_over_the_runs_that_succeeded():
    def curve(outcome, *points):
        return Curve(outcome, {step: {"fd": y, "train_seconds": t} for step, t, y in points})

    curves = [
        curve("succeeded", (10, 1, 8), (20, 2, 4)),
        curve("succeeded", (20, 4, 2)),
        curve("failed", (20, 9, 900)),
    ]
    assert mean_curve(curves, "fd", "steps") == [(20, 3)]
    assert mean_curve(curves, "fd", "time") == [(3, 3)]
    timed = [curve("succeeded", (10, 1, 8), (20, 2, 4)), curve("succeeded", (10, 1, 9), (40, 2, 3))]
    assert mean_curve(timed, "fd", "steps") == [(15, 7.5), (30, 3.5)]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text("ab1é =+-@,;\"'\\`*_[]()<>|&~#!:/.", min_size=1, max_size=12).filter(str.strip))
def test_a_name_stays_text_in_markdown_and_in_a_spreadsheet(name):
    run = Run(id="job", cell=name, seed=0, status=None, outcome="deleted")
    table = study_results.table([{"name": name, "variant": name, "values": {}}], [run])
    tokens = MarkdownIt("js-default", {"html": True}).parse(study_results.as_markdown(table))
    cell = tokens[[token.type for token in tokens].index("td_open") + 1]
    assert [(part.type, part.content) for part in cell.children] == [("text", name.strip())]
    (record,) = csv.DictReader(io.StringIO(study_results.as_csv(table)))
    assert record["variant"] in (name, f"'{name}") and record["variant"][0] not in " =+-@1"


def test_a_number_that_json_cannot_hold_is_refused_even_if_overridden():
    with pytest.raises(SpecError, match="finite"):
        cells_of(load_document(b"{base: {dataset: digits, ema: .nan}, vary: {ema: [0]}}"))


EXAMPLES = ROOT / "examples" / "studies"


def example(path):
    return cells_of(load_document(path.read_bytes()))


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_every_example_is_valid_and_no_cell_repeats_another(path):
    specs = [cell.spec.model_dump_json() for cell in example(path)]
    assert len(set(specs)) == len(specs) > 1


@pytest.mark.parametrize("name", ["methods", "ablation", "modes"])
def test_each_table_of_the_paper_has_a_small_version(name):
    small, full = (example(EXAMPLES / f"{name}{size}.yaml") for size in ("-small", ""))
    assert {cell.spec.resources.device for cell in full} == {"cuda"}
    assert {cell.spec.evaluation.extractor for cell in small} == {"classifier"}
    assert {cell.spec.method for cell in small} >= {cell.spec.method for cell in full}


def test_the_manuals_example_is_valid():
    (text,) = re.findall(rb"```yaml\n(.*?)```", (ROOT / "docs" / "studies.md").read_bytes(), re.S)
    assert len(cells_of(load_document(text))) == 4
