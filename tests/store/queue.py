"""The store, driven as the API and workers drive it, with neither running."""

from uuid import uuid4

from cdlgan.formats.checkpoint import MODEL_FILE
from cdlgan.formats.dataset import DatasetInfo
from cdlgan_store.db.tables import Artifact, Dataset
from cdlgan_store.jobs import artifacts, lifecycle, reports
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.outcomes import Outcome
from cdlgan_store.keys import FIRST_ADMIN
from cdlgan_store.scheduling import fleet
from cdlgan_store.scheduling.placement import Offer
from tests.service.harness import TINY

INFO = DatasetInfo(images=10, resolution=64, channels=3, sha256="0", shard_images=10)


class Queue:
    def __init__(self, service):
        self.settings, self.database = service.settings(), service.database()
        self.add_dataset("digits")

    def add_dataset(self, name, owner="admin", **changes):
        info = {**INFO.model_dump(), **changes}
        with self.database.write() as session:
            session.add(Dataset(name=name, owner=owner, job_id="", info=info, prefix=f"{name}/"))

    def submit(self, spec=TINY, **changes):
        with self.database.exclusive() as session:
            return jobs.submit(session, {**spec, **changes}, FIRST_ADMIN, self.settings).id

    def job(self, id):
        with self.database.read() as session:
            return jobs.get(session, id)

    def join(self, name, gpus=(), lease_seconds=600, **more):
        with self.database.write() as session:
            fleet.renew(session, Offer(name, 2, gpus, **more), name, lease_seconds)

    def claim(self, worker):
        job = fleet.claim(self.database, worker)
        return job and job.id

    def end(self, worker, kind="succeeded"):
        with self.database.exclusive() as session:
            for lease, job in fleet.held_by(session, worker):
                fleet.release(session, lease)
                lifecycle.end_attempt(session, job, Outcome(kind=kind, reason="why"), 2)
            return job.status

    def checkpoint(self, id, step, role="checkpoint", best=False):
        name = f"checkpoint-{step}" if role == "checkpoint" else MODEL_FILE
        columns = {"role": role, "step": step, "best": best, "size": 1, "sha256": ""}
        with self.database.write() as session:
            artifact = Artifact(job_id=id, name=name, key=uuid4().hex, **columns)
            artifacts.register(session, jobs.get(session, id), artifact)

    def change(self, action, name, *more):
        with self.database.exclusive() as session:
            action(session, name, FIRST_ADMIN, *more)

    def begin(self, id, step=0):
        with self.database.write() as session:
            reports.begin(session, jobs.get(session, id), step)

    def finish(self, id, step, **more):
        """As the trainer does: before the score, and after it."""
        for role in ("checkpoint", "model") * 2:
            self.checkpoint(id, step, role)
        with self.database.exclusive() as session:
            result = {"step": step, "scores": {"fd": step}, **more}
            ending = Outcome(kind="succeeded", result=result)
            lifecycle.end_attempt(session, jobs.get(session, id), ending, 2)

    def steps(self, id, role="checkpoint"):
        with self.database.read() as session:
            return {a.name: a.step for a in session.scalars(artifacts.newest_first(id, role))}
