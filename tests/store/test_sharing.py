"""Finding jobs, taking turns and making room, on both databases."""

import pytest
from sqlalchemy import update

from cdlgan.specs import SpecError
from cdlgan_store.db.tables import Job
from cdlgan_store.errors import Forbidden, Invalid
from cdlgan_store.jobs import listing, pruning
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.labels import Labels
from cdlgan_store.keys import Caller
from cdlgan_store.scheduling import accounts
from tests.service.harness import TINY


def listed(queue, sort="newest", **filters):
    found, cursor = [], None
    with queue.database.read() as session:
        while True:
            rows, cursor = listing.page(session, listing.Filters(**filters), sort, cursor, 2)
            found += [row.id for row in rows]
            if not cursor:
                return found


def send(queue, owner, **changes):
    with queue.database.exclusive() as session:
        return jobs.submit(session, TINY | changes, Caller(owner, "write"), queue.settings).id


def report(name, value, samples=100):
    basis = {"extractor": "e", "extractor_sha256": None, "reference_sha256": "0"}
    return {"scores": {name: value}, "samples": samples, "reference_samples": 9, **basis}


def test_labels_find_jobs_and_leave_runs_alone(queue):
    plain = queue.submit()
    marks = queue.submit(name='100% a_b "q" it\'s', tags=["x", "x", "paper"], notes="c\\d /e")
    other = queue.submit(name="Größe ÉTÉ 猫", notes="1000 aXb\nAND more", tags=["x"])
    for text, ids in {
        **dict.fromkeys(("%", "0% ", "_", "a_b", '"q"', "it's", "c\\d", "/e", "PAPER"), (marks,)),
        **dict.fromkeys(("GRÖSSE", "e\u0301té", "猫", "more AND été", "é"), (other,)),
        **dict.fromkeys((plain, plain[:10], plain[4:12]), (plain,)),
        **dict.fromkeys(("\0", "a\0b", "été paper", plain[6:], "zz", "a*", "job"), ()),
        "DIGITS": (other, marks, plain),
    }.items():
        assert listed(queue, search=text) == list(ids), text
    assert listed(queue, "oldest", search="digits") == [plain, marks, other]
    assert listed(queue, tag="x", search="digits") == [other, marks]
    assert listed(queue, called=plain[:12]) == [plain]

    queue.change(jobs.relabel, other, Labels(name="new", tags=None))
    assert listed(queue, called="new") == listed(queue, search="new more") == [other]
    assert (listed(queue, search="été"), listed(queue, tag="x")) == ([], [marks])
    with pytest.raises(Forbidden), queue.database.write() as session:
        jobs.relabel(session, other, Caller("bob", "write"), Labels(name="mine"))
    for bad in ({"name": "a\nb"}, {"notes": "\0"}, {"notes": "x" * 4001}, {"tags": ["x"] * 21}):
        with pytest.raises(SpecError):
            queue.submit(**bad)

    for name in "ab":
        queue.join(name)
        queue.claim(name)
    assert queue.job(marks).status == "running" and queue.job(marks).spec == queue.job(plain).spec
    with queue.database.write() as session:
        session.execute(update(Job).values(created_at=10 * Job.number))
    assert listed(queue, since=20, until=30) == [marks]


def test_each_kind_of_score_is_ranked_on_its_own_across_pages(queue, monkeypatch):
    reports = [report("fid", value) for value in (3, 1e-7, 3, 3, 2.5)]
    reports += [report("fid", 2, samples=5), report("coverage", 0.1), report("coverage", 0.9)]
    unscored, ids = queue.submit(), [queue.submit() for _ in reports]
    for id, each in zip(ids, reports, strict=True):
        queue.finish(id, 20, score_report=each)
    queue.finish(ids[0], 20, preferred={"step": 10, "score_report": report("fid", 1)})
    fid = [ids[n] for n in (1, 0, 4, 3, 2)]
    rest = [ids[7], ids[6], unscored]
    assert listed(queue, "score") in ([*fid, ids[5], *rest], [ids[5], *fid, *rest])
    assert listed(queue, "score", columns={"score_kind": queue.job(ids[0]).score_kind}) == fid
    for many in (2, 100):
        monkeypatch.setattr(listing, "_MANY", many)
        assert listed(queue, "score", search="dig s") == listed(queue, "score")
    with pytest.raises(Invalid), queue.database.read() as session:
        listing.page(session, listing.Filters(), "score", "5", 2)


def test_turns_follow_use_which_outlives_jobs_and_caps_stop_no_run(queue):
    def cap(**caps):
        with queue.database.exclusive() as session:
            for name, value in caps.items():
                setattr(accounts.opened(session, "ann"), name, value)

    first, second, third = (send(queue, "ann") for _ in range(3))
    queue.join("a")
    assert queue.claim("a") == first
    with queue.database.write() as session:
        session.execute(update(Job).values(running_since=Job.running_since - 3600))
    queue.end("a")
    queue.change(jobs.delete, first)
    newcomer = send(queue, "bob")
    with queue.database.read() as session:
        assert 3600 <= accounts.uses(session, ["ann"])["ann"].device_seconds < 3660
        waiting = [queue.job(id) for id in (newcomer, second, third)]
        places, _ = accounts.places(session, waiting)
    assert [places[job.number] for job in waiting] == [1, 2, 3]
    assert queue.claim("a") == newcomer

    cap(max_devices=1, max_priority=5)
    for refused in ({"priority": 6}, {"resources": {"nodes": 2}}):
        with pytest.raises(Forbidden):
            send(queue, "ann", **refused)
    for name in "bc":
        queue.join(name)
    assert [queue.claim("b"), queue.claim("c")] == [second, None]
    cap(max_devices=None, max_bytes=1)
    for step in (5, 10):
        queue.checkpoint(second, step)
    assert (queue.job(second).status, queue.job(second).stored_bytes) == ("running", 2)
    with pytest.raises(Forbidden, match="prune"):
        send(queue, "ann")
    assert queue.claim("c") is None
    cap(max_bytes=3)
    assert queue.claim("c") == third


def test_pruning_keeps_all_that_is_needed(queue):
    def prune(age=0, owner=None, dry_run=False):
        found = pruning.prune(queue.database, age, owner, dry_run=dry_run)
        return {job.id: sorted(file.step for file in files) for job, files in found}

    done, cancelled, read, waiting = ids = [queue.submit(keep_checkpoints=9) for _ in range(4)]
    for id in ids:
        for step in (2, 4, 6, 8):
            queue.checkpoint(id, step, best=step == 4)
    queue.finish(done, 20, preferred={"step": 2})
    queue.finish(read, 20)
    queue.change(jobs.cancel, cancelled)
    sample = queue.submit({"kind": "sample", "job": read, "checkpoint": 6})
    assert prune(age=3600) == prune(owner="bob") == {}
    assert prune(dry_run=True) == prune() == {done: [6, 8], cancelled: [2, 6]}
    assert sorted(queue.steps(done).values()) == [2, 4, 20] and queue.steps(done, "model")
    assert (queue.job(done).stored_bytes, len(queue.steps(waiting))) == (4, 4)
    queue.checkpoint(sample, 6, role="samples")
    queue.change(jobs.cancel, sample)
    assert prune() == {read: [2, 6, 8], sample: [6]}


def test_an_owner_with_no_room_still_gets_each_own_model_out_once(queue):
    def export(id):
        with queue.database.exclusive() as session:
            request = {"kind": "export", "job": id, "checkpoint": 20}
            return jobs.submit(session, request, Caller("ann", "write"), queue.settings).id

    own, other = send(queue, "ann"), send(queue, "bob")
    for id in (own, other):
        queue.finish(id, 20)
    with queue.database.exclusive() as session:
        accounts.opened(session, "ann").max_bytes = 1
    first = export(own)
    queue.join("a")
    assert queue.claim("a") == first
    for id in (own, other):
        with pytest.raises(Forbidden):
            export(id)
