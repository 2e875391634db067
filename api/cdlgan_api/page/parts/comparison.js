// One metric of many runs. Scores that were measured differently never share a chart.

import { unlessMissing } from "../api.js";
import { h, redraw } from "../dom.js";
import { chart } from "./chart.js";
import { basisOf, describeBasis, fetchCurves, pointsOf } from "./curves.js";
import { field, options, select } from "./forms.js";
import { empty, notice } from "./widgets.js";

export const FIRST_CELLS = 10;
const MOST_FAINT_LINES = 60;

/** An entry is `{key, label, colour, runs}`, and a run `{id, status, step, spec}`: a job, or a cell's seeds. */
export function comparison(signal) {
  const metric = select("metric", []);
  const against = select("against", [
    ["step", "Steps"],
    ["time", "Training time"],
  ]);
  const controls = h(
    "div.filters",
    { hidden: true },
    field("Show", metric),
    field("Against", against),
  );
  const [remarks, holder] = [h("div"), h("div")];
  const fetched = new Map();
  const panels = [];
  let entries = [];
  let picked = null;

  async function show(given) {
    const refresh = async ({ id, status, step, spec }) => {
      const [earlier, state] = [fetched.get(id), `${status} ${step}`];
      if (!status || (earlier?.state === state && status !== "running")) return;
      if (status === "queued" && !step) return;
      const curves = await fetchCurves(id, earlier).catch(unlessMissing);
      if (curves) fetched.set(id, { ...curves, state, spec });
    };
    // A few at a time, so that the page's other calls do not queue behind them.
    const waiting = given.flatMap(({ runs }) => runs);
    const work = async () => {
      while (waiting.length && !signal.aborted) await refresh(waiting.pop());
    };
    await Promise.all([work(), work(), work()]);
    entries = given;
    if (!signal.aborted) draw();
  }

  function draw() {
    const curvesOf = ({ runs }) => runs.map(({ id }) => fetched.get(id)).filter(Boolean);
    const all = entries.flatMap(curvesOf);
    const [scores, losses] = ["scores", "losses"].map((kind) => [
      ...new Set(all.flatMap((run) => run[kind])),
    ]);
    const name = [...scores, ...losses].includes(picked) ? picked : (scores[0] ?? losses[0]);
    const isScore = scores.includes(name);
    const group = (label, names) => names.length > 0 && h("optgroup", { label }, options(names));
    redraw(metric, group("Scores", scores), group("Losses", losses));
    metric.value = name;
    controls.hidden = !name;
    against.disabled = !isScore;
    if (!isScore) against.value = "step";

    const groups = new Map();
    const without = [];
    for (const entry of entries) {
      const held = curvesOf(entry).filter((run) => [...run.scores, ...run.losses].includes(name));
      if (!held.length) without.push(entry.label);
      for (const [basis, runs] of Map.groupBy(held, (run) =>
        isScore ? basisOf(run.report) : "",
      )) {
        const [{ report, spec }] = runs;
        if (!groups.has(basis)) groups.set(basis, { report: isScore && report, spec, lines: [] });
        const line = lineOf(entry, runs, name, against.value);
        groups
          .get(basis)
          .lines.push(all.length > MOST_FAINT_LINES ? { ...line, behind: [] } : line);
      }
    }
    redraw(
      remarks,
      !name && empty("No curves yet. They appear once training starts."),
      groups.size > 1 &&
        notice(
          "warning",
          "These scores differ in reference images, sample counts or extractor, so they cannot be compared. Each kind has its own chart.",
        ),
      name &&
        without.length > 0 &&
        notice("plain", `Not shown, having no ${name}: ${without.join("; ")}.`),
      name &&
        !isScore &&
        notice("plain", "Losses of different methods or settings say nothing of which is better."),
    );
    drawPanels([...groups.values()], isScore);
  }

  function drawPanels(groups, isScore) {
    while (panels.length < groups.length) {
      const [plot, caption] = [chart("Comparison", 340, signal), h("figcaption")];
      panels.push({ plot, caption, node: holder.appendChild(h("figure", plot.node, caption)) });
    }
    panels.forEach(({ plot, caption, node }, index) => {
      node.hidden = index >= groups.length;
      if (node.hidden) return;
      const { report, spec, lines } = groups[index];
      plot.show(lines, against.value, isScore);
      redraw(caption, report && describeBasis(report, spec));
    });
  }

  metric.onchange = () => {
    picked = metric.value;
    draw();
  };
  against.onchange = draw;
  return { node: h("div.comparison", controls, remarks, holder), show };
}

/** The mean of the runs that got furthest, over all of them. Its members never change midway. */
function lineOf({ key, label, colour }, runs, name, against) {
  const each = runs.map((run) => pointsOf(run, name, against));
  if (runs.length === 1) return { key, label, colour, points: each[0] };
  const steps = runs.map((run) => pointsOf(run, name)[0]);
  const last = Math.max(...steps.map((own) => own.at(-1)));
  const furthest = runs.map((_, index) => index).filter((index) => steps[index].at(-1) === last);
  const shared = steps[furthest[0]].filter((step) =>
    furthest.every((index) => steps[index].includes(step)),
  );
  const mean = (part) => (step) =>
    furthest.reduce((sum, index) => sum + each[index][part][steps[index].indexOf(step)], 0) /
    furthest.length;
  const points = [shared.map(mean(0)), shared.map(mean(1))];
  const members =
    furthest.length === runs.length ? runs.length : `${furthest.length} of ${runs.length}`;
  return { key, label: `${label} (mean of ${members})`, colour, points, behind: each };
}

/** A study's cells as entries. */
export function cellsOf(study, prefix = "") {
  const runs = Map.groupBy(study.jobs, ({ cell }) => cell);
  return study.table.rows.map(({ name }, colour) => ({
    key: `${study.id} ${name}`,
    label: prefix + name,
    colour,
    runs: runs.get(name).map((run) => ({ ...run, spec: { reference: run.scored_with?.reference } })),
  }));
}
