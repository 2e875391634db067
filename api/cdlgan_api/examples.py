"""The OpenAPI document's examples. Replies are built from their models, so none can go stale."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from cdlgan.formats.dataset import Skipped
from cdlgan.specs import resolve
from cdlgan.specs.names import BUILT_IN_DATASETS
from cdlgan_api import problems, schemas, study_results
from cdlgan_store.jobs.labels import StudyRequest
from cdlgan_store.jobs.states import Status

_JOB_ID = "job-0123456789ab"
_SHA256 = "0123456789abcdef" * 4
_TIME = datetime(2027, 1, 1, 12, tzinfo=UTC)
_SCORED = {"extractor": "classifier", "every": 250}

JOB_SPECS: dict[str, Any] = {
    "Train": {"kind": "train", "dataset": "digits", "steps": 500, "evaluation": _SCORED},
    "Sample": {"kind": "sample", "job": _JOB_ID, "count": 5000, "format": "npz"},
    "Animate": {"kind": "sample", "job": _JOB_ID, "seeds": [1, 2, 3], "format": "gif"},
    "Evaluate": {"kind": "evaluate", "job": _JOB_ID, "extractor": "classifier"},
    "Export": {"kind": "export", "job": _JOB_ID, "format": "onnx"},
    "Label": {"kind": "sample", "job": "model:cats", "per_class": 500, "format": "zip"},
    "Project": {"kind": "project", "job": _JOB_ID, "dataset": "one-photo"},
}
LABELS = {"name": "baseline", "tags": ["paper"], "notes": "For the second figure."}
_STUDY_SPEC = {
    "name": "Does CDL help?",
    "base": {"dataset": "digits", "steps": 500, "evaluation": _SCORED},
    "vary": {"method": ["plain", "cdl"]},
    "seeds": [0, 1],
}
STUDY_SPEC = StudyRequest.model_validate(_STUDY_SPEC)
STUDY_SPECS: dict[str, Any] = {"Two methods": _STUDY_SPEC}

_CELLS: list[dict[str, Any]] = [
    {"name": f"method={name}", "variant": None, "values": {"method": name}}
    for name in ("plain", "cdl")
]
_RUNS = [
    schemas.Run(
        id=f"{_JOB_ID[:-2]}{index}{seed}",
        cell=cell["name"],
        seed=seed,
        status=Status.SUCCEEDED,
        outcome="succeeded",
        step=500,
        steps=500,
        scores={"fd_classifier": 10 + seed},
        scored_with=schemas.ScoreBasis(
            reference="digits",
            reference_sha256=_SHA256,
            extractor="classifier",
            extractor_sha256=_SHA256,
            samples=10_000,
            reference_samples=1797,
        ),
        train_seconds=20,
    )
    for index, cell in enumerate(_CELLS)
    for seed in (0, 1)
]
_SUMMARY = schemas.StudySummary(
    id="study-0123456789ab",
    name="Does CDL help?",
    status=Status.SUCCEEDED,
    owner="admin",
    runs={"succeeded": len(_RUNS)},
    created_at=_TIME,
)
STUDY = schemas.Study(
    **dict(_SUMMARY), spec=_STUDY_SPEC, jobs=_RUNS, table=study_results.table(_CELLS, _RUNS)
)

_SPEC = resolve(JOB_SPECS["Train"], BUILT_IN_DATASETS["digits"]).model_dump(mode="json")
_KEY = schemas.Key(name="dashboard", role="read", created_at=_TIME)
_MEND = "There is no dataset 'digts'. Did you mean 'digits'?"

_BASIS = STUDY.table.rows[0].scored_with[0]
_CURVE = schemas.RunCurve(id=_JOB_ID, seed=0, outcome="succeeded", points=[(250, 14), (500, 10)])
_PRUNED = schemas.PrunedJob(
    id=_JOB_ID, title="baseline", owner="admin", files=["samples.npz"], freed_bytes=4_000_000
)

REPLIES: list[BaseModel] = [
    schemas.Job(
        id=_JOB_ID,
        title="digits, cdl, steps=500",
        score=schemas.Score(
            name="fd_classifier",
            value=14,
            step=250,
            higher_is_better=False,
            kind="fd_classifier-0123456789ab",
            scored_with=_BASIS,
        ),
        kind="train",
        status=Status.RUNNING,
        request=JOB_SPECS["Train"],
        spec=_SPEC,
        owner="admin",
        attempt=1,
        progress=schemas.Progress(
            step=250,
            total=500,
            images_per_second=1600,
            eta_seconds=10,
            activity=schemas.Activity(activity="scoring", done=2500, total=10_000),
        ),
        pause_requested=False,
        error=None,
        warnings=[],
        result=None,
        created_at=_TIME,
        started_at=_TIME + timedelta(seconds=1),
        finished_at=None,
    ),
    schemas.DryRun(spec=_SPEC),
    schemas.Dependents(unfinished=0, jobs=[], trained=3),
    schemas.Pruning(dry_run=True, files=1, freed_bytes=4_000_000, jobs=[_PRUNED]),
    schemas.Usage(
        owner="ann",
        device_hours=120,
        recent_device_hours=14,
        devices=2,
        job_bytes=4_000_000,
        dataset_bytes=1_000_000,
        stored_bytes=5_000_000,
        max_priority=0,
        max_devices=8,
        max_bytes=None,
    ),
    schemas.Curves(
        score="fd_classifier",
        scores=["fd_classifier"],
        panels=[
            schemas.Panel(
                scored_with=_BASIS,
                cells=[schemas.CellCurves(name="method=cdl", mean=_CURVE.points, runs=[_CURVE])],
            )
        ],
    ),
    _SUMMARY,
    STUDY,
    STUDY.table,
    schemas.Event(id=7, time=_TIME, type="status", data={"status": "running", "attempt": 1}),
    schemas.LogLine(id=7, time=_TIME, attempt=1, node=0, message="Step 500: checkpoint."),
    schemas.MetricPoint(step=250, values={"d_loss": 1.5, "g_loss": 0.5}),
    schemas.Artifact(
        name="checkpoint-00000500.safetensors",
        role="checkpoint",
        step=500,
        best=True,
        size=4_000_000,
        sha256=_SHA256,
        created_at=_TIME,
    ),
    schemas.Dataset(
        name="cats",
        status="ready",
        owner="admin",
        job=_JOB_ID,
        images=1200,
        resolution=64,
        channels=3,
        classes=["siamese", "tabby"],
        class_counts=[500, 700],
        duplicates=0,
        blank=0,
        sha256=_SHA256,
        skipped=[Skipped(file="tabby/7.jpg", reason="It is cut short.")],
        skipped_count=1,
        created_at=_TIME,
    ),
    schemas.Shape(resolution=64, channels=3, classes=["siamese", "tabby"]),
    schemas.Model(
        name="digits",
        status="ready",
        owner="admin",
        job=_JOB_ID,
        step=500,
        resolution=16,
        channels=1,
        latent=_SPEC["model"]["latent"],
        weights_sha256=_SHA256,
        spec=_SPEC,
        sha256=_SHA256,
        stored_bytes=1_000_000,
        created_at=_TIME,
    ),
    schemas.Worker(
        id="worker-0123456789ab",
        name="gpu-box",
        cores=16,
        gpus=["GPU-01234567"],
        mps=False,
        plugins={"method/feature-matching": "cdlgan-example 0.1.0"},
        draining=False,
        leases=[
            schemas.Lease(
                job_id=_JOB_ID, attempt=1, node_rank=0, device="cuda", slots=["GPU-01234567"]
            )
        ],
        started_at=_TIME,
        expires_at=_TIME + timedelta(hours=1),
    ),
    _KEY,
    schemas.NewKey(**dict(_KEY), token="cdl_example"),
    schemas.Liveness(),
    schemas.Readiness(status="ready", checks={"database": "up", "storage": "up", "broker": "up"}),
    problems.Problem(
        title="Unprocessable Entity",
        status=422,
        detail=f"dataset: {_MEND}",
        errors=[problems.FieldError(field="dataset", message=_MEND)],
    ),
]
