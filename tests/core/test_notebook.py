"""Watching, stopping and showing a run from a notebook."""

import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cdlgan import train
from tests.core.helpers import noise

SHORT = {
    "steps": 12,
    "batch_size": 8,
    "model": {"backbone": "dcgan", "width": 4},
    "evaluation": None,
    "metrics_every": 1,
    "grid_every": 4,
    "quiet": True,
}


def is_step_four(event):
    return event.type == "metrics" and event.step == 4


def fail():
    raise ZeroDivisionError


def test_a_stop_a_failure_and_an_interrupt_all_resume_to_the_same_weights(tmp_path, request):
    # A shell's background jobs start with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    # A true value that is not True stops nothing.
    whole = train(noise(), folder=tmp_path / "whole", on_event=lambda event: 1, **SHORT)
    stopped = train(noise(), folder=tmp_path / "stopped", on_event=is_step_four, **SHORT)
    assert (whole.result.step, stopped.result.step, stopped.result.finished) == (12, 4, False)
    checkpoints = [stopped.checkpoint]
    for kind, act in (
        (ZeroDivisionError, fail),
        (KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)),
    ):
        folder = tmp_path / kind.__name__
        with pytest.raises(kind, match="The run is saved"):
            train(
                noise(),
                folder=folder,
                on_event=lambda e, act=act: is_step_four(e) and act(),
                **SHORT,
            )
        checkpoints.append(folder / stopped.checkpoint.name)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    for checkpoint in checkpoints:
        resumed = train(noise(), folder=checkpoint.parent, resume=checkpoint, quiet=True)
        assert resumed.result.weights_sha256 == whole.result.weights_sha256


def test_tensorboard_reads_scalars_and_grids_while_the_run_goes_on(tmp_path):
    def read():
        return EventAccumulator(str(tmp_path)).Reload()

    early = []

    def look(event):
        if is_step_four(event):
            early.extend(read().Scalars("g_loss"))

    run = train(noise(), folder=tmp_path, tensorboard=True, on_event=look, **SHORT)
    assert [point.step for point in early] == [1, 2, 3, 4]
    values = [point.value for point in read().Scalars("g_loss")]
    assert values == pytest.approx([row["g_loss"] for row in run.metrics])
    last = read().Images("grid")[-1]
    assert last.encoded_image_string == (tmp_path / "grid-00000012.png").read_bytes()


def test_a_run_shows_its_grid_and_scores_and_names_stay_text(tmp_path):
    images = noise()
    images.info.classes = ["<script>", "b", "c"]
    scored = {"extractor": "classifier", "samples": 64}
    fields = {**SHORT, "steps": 1, "evaluation": scored}
    fields["model"] = {**SHORT["model"], "conditional": True}
    run = train(images, folder=tmp_path / "<b>", **fields)
    html = run._repr_html_()
    assert f"{run.result.scores['fd_classifier']:.4g}" in html and "data:image/png" in html
    assert "&lt;script&gt;" in html and "<script>" not in html and "<b>" not in html
