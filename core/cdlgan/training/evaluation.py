"""Scores along a run: when to take one, and which step is the best so far."""

import time
from collections.abc import Callable

from cdlgan.errors import ScoreError
from cdlgan.formats.checkpoint import History
from cdlgan.formats.events import EventSink, Scored, ScoreReport, Warned
from cdlgan.inference.model import Model
from cdlgan.scores.scorer import Scorer
from cdlgan.specs.scoring import Evaluation

_MOST_SCORES = 20
# A score that has killed its process this often, as by taking all memory, is given up.
_MAX_TRIES = 2


class Evaluator:
    def __init__(self, spec: Evaluation, scorer: Scorer, history: History, emit: EventSink) -> None:
        self._spec, self._scorer, self._history, self._emit = spec, scorer, history, emit
        self._tried_step = history.scored_step or 0
        self._seconds = self._first_seconds = self._spent = 0.0

    @property
    def seconds(self) -> float:
        """What the next score should take, once that has been estimated or measured."""
        return self._seconds + self._first_seconds

    def estimate(self, model: Model) -> None:
        self._seconds, self._first_seconds = self._scorer.estimate_seconds(model)

    def charge(self, seconds: float) -> None:
        """Counts work that a score brought with it against the scores' share of the time."""
        self._spent += seconds

    def is_due(self, step: int, last_step: int, run_seconds: float) -> bool:
        """Before the last step of a run that should take so long in all."""
        if self._spec.every:
            return step % self._spec.every == 0
        allowed = self._spec.time_share * run_seconds - self._spent - self._first_seconds
        steps = last_step - self._tried_step
        count = min(allowed // max(self._seconds, 1e-3), _MOST_SCORES * steps // last_step)
        return count > 1 and step >= self._tried_step + steps / count

    def score(self, model: Model, seed: int, save: Callable[[], None]) -> None:
        """`save` writes a checkpoint first, so that nothing in scoring can cost the training."""
        history, step = self._history, model.header.step
        self._tried_step = step
        if history.scored_step != step or history.score_report is None:
            started = time.monotonic()
            try:
                if history.score_tries >= _MAX_TRIES:
                    raise ScoreError("It killed the process twice. Try fewer evaluation.samples.")
                history.score_tries += 1
                save()
                self._record(step, self._scorer.score(model, seed))
            except ScoreError as error:
                self._emit(Warned(message=f"No score at step {step}. {error}"))
                return
            finally:
                history.score_tries = 0
            seconds = time.monotonic() - started
            self._spent += seconds
            self._seconds = self._seconds if self._first_seconds else seconds
            self._first_seconds = 0
        assert history.score_report
        self._emit(
            Scored(step=step, report=history.score_report, train_seconds=history.train_seconds)
        )

    def _record(self, step: int, report: ScoreReport) -> None:
        history, badness = self._history, self._scorer.badness(report)
        if history.score_report and not report.compares_with(history.score_report):
            history.best_score = None
            message = f"Scores from step {step} on cannot be compared with earlier ones."
            self._emit(Warned(message=message))
        history.scored_step, history.score_report, history.last_score = step, report, badness
        if history.best_score is None or badness < history.best_score:
            history.best_step, history.best_score, history.best_report = step, badness, report
