// The pictures and curves of one training job.

import { changeSettings, settings } from "../address.js";
import { h, redraw } from "../dom.js";
import { count } from "../format.js";
import { chart } from "./chart.js";
import { describeBasis, fetchCurves, pointsOf } from "./curves.js";
import { offer } from "./forms.js";
import { timeline } from "./timeline.js";
import { card, empty } from "./widgets.js";

export function training(id, signal) {
  const grids = timeline(id, signal);
  const [scoreChart, lossChart] = ["Score", "Losses"].map((name) =>
    chart(`${name} by step`, 190, signal),
  );
  const [scoreNote, lossNote] = [h("div"), h("div")];
  const choice = h("select", {
    "aria-label": "Score to show",
    hidden: true,
    onchange() {
      changeSettings({ show: choice.value });
      draw();
    },
  });
  let curves = null;
  let job = null;

  function draw() {
    const { scores, losses, report } = curves;
    const line = (name, colour, isOff) => ({
      key: name,
      label: name,
      colour,
      isOff,
      points: pointsOf(curves, name),
    });
    if (scores.length) offer(choice, scores, settings().get("show"));
    choice.hidden = choice.length < 2;
    scoreChart.node.hidden = !scores.length;
    lossChart.node.hidden = !losses.length;
    if (scores.length) scoreChart.show([line(choice.value, 0)], "step", true);
    if (losses.length)
      lossChart.show(losses.map((name, index) => line(name, index + 1, !name.endsWith("_loss"))));
    redraw(
      scoreNote,
      scores.length ? h("p.help", describeBasis(report, job.spec)) : empty(whyNoScore(job)),
    );
    redraw(lossNote, !losses.length && empty("No losses yet."));
  }

  async function refresh(current, artifacts) {
    job = current;
    node.hidden = Boolean(job.finished_at) && !artifacts.length;
    grids.show(artifacts.filter(({ role }) => role === "grid"));
    curves = await fetchCurves(id, curves);
    if (!signal.aborted) draw();
  }

  const node = h(
    "div.columns",
    card("Samples", grids.node),
    h(
      "div.stack",
      card("Score", h("div.actions", choice), scoreChart.node, scoreNote),
      card("Losses", lossChart.node, lossNote),
    ),
  );
  return { node, refresh };
}

function whyNoScore({ spec: { evaluation, steps }, finished_at }) {
  if (!evaluation) return "Scoring is off for this job.";
  if (evaluation.metrics.every((name) => name === "copies"))
    return "This job is only checked for copies.";
  if (finished_at) return "This job was never scored.";
  if (!evaluation.every) return "No score yet.";
  return `The first score is due at step ${count(Math.min(evaluation.every, steps ?? Infinity))}.`;
}
