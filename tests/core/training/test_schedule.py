"""`max_seconds`, on a clock that moves only as steps are taken and scores computed."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.scores import metrics
from cdlgan.specs import TrainSpec, validate
from cdlgan.training.schedule import planned, rate_share
from tests.core.helpers import of_type, run, tiny_spec

SCORED = {"extractor": "classifier", "samples": 40}


class Ticks(cdlgan.LossTerm):
    now, step_seconds = 1.0, 0.5

    def generator_loss(self, update):
        self.now += self.step_seconds
        self.step_seconds *= 1.01


@pytest.fixture
def ticks(monkeypatch):
    """Steps that grow slower, and scores of 2 s."""
    term, frechet = Ticks(), metrics.metric_fid.fid_statistics_to_metric

    def slowly(*arguments):
        term.now += 2
        return frechet(*arguments)

    monkeypatch.setattr(metrics.metric_fid, "fid_statistics_to_metric", slowly)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: term.now)
    return term


@pytest.mark.parametrize("decay", ["none", "linear"])
def test_a_run_fills_its_time_across_a_resume_and_its_spec_repeats_it(tmp_path, ticks, decay):
    fields = {"steps": None, "max_seconds": 40, "spent_seconds": 5, "evaluation": SCORED}
    fields |= {"optimizer": {"decay": decay}, "extra_terms": [ticks]}
    _, events = run(tmp_path, stop=lambda trainer: trainer.step >= 20, **fields)
    used, ticks.now = ticks.now - 1, 1000
    result, events = run(tmp_path, resume=of_type(events, "file", "checkpoint")[-1].path, **fields)
    assert 33.5 < used + ticks.now - 1000 <= 35
    assert result.score_report and of_type(events, "metrics")[-1].step == result.step

    [settled] = of_type(events, "settled")
    spec = read_header(tmp_path / "generator.safetensors").spec
    assert validate(TrainSpec, settled.spec) == spec
    assert (spec.steps, spec.max_seconds) == (result.step, None)
    assert rate_share(spec, spec.steps - 1) < 0.1 or decay == "none"
    again, _ = run(tmp_path / "again", extra_terms=[ticks], **settled.spec)
    assert again.weights_sha256 == result.weights_sha256


def test_time_ends_a_decaying_run_that_has_steps_left(tmp_path, ticks):
    fields = {"steps": 10_000, "max_seconds": 5, "optimizer": {"decay": "linear"}}
    assert 0 < run(tmp_path, grid_every=2, extra_terms=[ticks], **fields)[0].step < 10_000


def test_steps_end_a_run_that_has_time_left(tmp_path, ticks):
    assert run(tmp_path, max_seconds=100, extra_terms=[ticks])[0].step == 6


def test_scores_along_the_run_keep_to_their_share_of_it(tmp_path, ticks):
    ticks.step_seconds = 1
    evaluation = {**SCORED, "time_share": 0.1}
    _, events = run(tmp_path, steps=60, evaluation=evaluation, extra_terms=[ticks])
    scored = [event.step for event in of_type(events, "scored")]
    assert scored[-1] == 60 and 2 <= len(scored) <= 0.1 * ticks.now / 2


def test_a_score_that_cannot_fit_is_left_out_unless_it_was_asked_for(tmp_path, ticks):
    for required in (False, True):
        evaluation = {**SCORED, "required": required}
        fields = {"max_seconds": 103, "spent_seconds": 100, "evaluation": evaluation}
        result, events = run(tmp_path, extra_terms=[ticks], **fields)
        assert bool(result.score_report) == required
        assert any("over half" in event.message for event in of_type(events, "warning"))


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 200)), min_size=1, max_size=20))
def test_however_the_pace_changes_rates_only_fall_and_the_last_spec_gives_them_all(bursts):
    spec = tiny_spec(steps=None, max_seconds=9, optimizer={"decay": "linear"})
    step, last_step, shares = 0, 1, []
    for count, left in [*bursts, (1, 0)]:
        if spec.max_seconds:
            end = min(step + count, last_step)
            shares += [rate_share(spec, each) for each in range(step, end)]
            spec, last_step = planned(spec, step := end, end + left)
    spec = validate(TrainSpec, spec.model_dump())
    assert shares == [rate_share(spec, each) for each in range(spec.steps)]
    assert shares == sorted(shares, reverse=True) and shares[-1] > 0
