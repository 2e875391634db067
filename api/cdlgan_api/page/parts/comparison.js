// One metric of many runs. Scores that were measured differently never share a chart.

import { changeSettings, settings } from "../address.js";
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
  const metric = select("show", []);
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
    const curvesOf = ({ runs }) =>
      runs.filter(({ id }) => fetched.has(id)).map((run) => asCounted(run, fetched.get(run.id)));
    const all = entries.flatMap(curvesOf);
    const [scores, losses] = ["scores", "losses"].map((kind) => [
      ...new Set(all.flatMap((run) => run[kind])),
    ]);
    const picked = settings().get("show");
    const name = [...scores, ...losses].includes(picked) ? picked : (scores[0] ?? losses[0]);
    const isScore = scores.includes(name);
    const group = (label, names) => names.length > 0 && h("optgroup", { label }, options(names));
    redraw(metric, group("Scores", scores), group("Losses", losses));
    metric.value = name;
    controls.hidden = !name;
    against.disabled = !isScore;
    against.value = isScore && settings().get("against") === "time" ? "time" : "step";

    const groups = new Map();
    const without = [];
    for (const entry of entries) {
      const held = curvesOf(entry).filter((run) => pointsOf(run, name)[0].length);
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

  controls.onchange = ({ target }) => {
    changeSettings({ [target.name]: target.value });
    draw();
  };
  return { node: h("div.comparison", controls, remarks, holder), show };
}

/** A study's run ends where its table has it, with that score, though it was trained further. */
function asCounted({ outcome, step, scores, train_seconds }, curves) {
  if (outcome !== "succeeded") return { ...curves, outcome };
  const last = curves.points.find((point) => point.step === step)?.values;
  const points = [
    ...curves.points.filter((point) => point.step < step),
    { step, values: { ...last, ...scores, train_seconds } },
  ];
  return { ...curves, outcome, points };
}

/** The mean of the runs that the table counts. Until there are any, of those that got furthest. */
function lineOf({ key, label, colour, runs: all }, runs, name, against) {
  const behind = runs.map((run) => pointsOf(run, name, against));
  if (!runs[0].outcome) return { key, label, colour, points: behind[0] };
  const endOf = (run) => pointsOf(run, name)[0].at(-1);
  const counted = runs.filter(({ outcome }) => outcome === "succeeded");
  const last = Math.max(...runs.map(endOf));
  const members = counted.length ? counted : runs.filter((run) => endOf(run) === last);
  const remarks = [
    all.length > 1 &&
      `mean of ${members.length}${members.length < all.length ? ` of ${all.length}` : ""}`,
    !counted.length && "unfinished",
  ].filter(Boolean);
  return {
    key,
    label: remarks.length ? `${label} (${remarks.join(", ")})` : label,
    colour,
    points: meanOf(members, name, against),
    behind: runs.length > 1 ? behind : [],
  };
}

/** At equal shares of their lengths, since runs that go by the clock end at different steps. */
function meanOf(runs, name, against) {
  const lines = runs.map((run) => {
    const [steps] = pointsOf(run, name);
    return {
      shares: steps.map((step) => step / steps.at(-1)),
      parts: pointsOf(run, name, against),
    };
  });
  const between = ({ shares, parts }, part, share) => {
    const after = shares.findIndex((own) => own >= share);
    const [from, to] = [parts[part][after - 1], parts[part][after]];
    if (shares[after] === share) return to;
    return from + ((to - from) * (share - shares[after - 1])) / (shares[after] - shares[after - 1]);
  };
  const shared = lines[0].shares.filter((share) => lines.every(({ shares }) => share >= shares[0]));
  return [0, 1].map((part) =>
    shared.map(
      (share) => lines.reduce((sum, line) => sum + between(line, part, share), 0) / lines.length,
    ),
  );
}

/** A study's cells as entries. */
export function cellsOf(study, prefix = "") {
  const runs = Map.groupBy(study.jobs, ({ cell }) => cell);
  return study.table.rows.map(({ name }, colour) => ({
    key: `${study.id} ${name}`,
    label: prefix + name,
    colour,
    runs: runs
      .get(name)
      .map((run) => ({ ...run, spec: { reference: run.scored_with?.reference } })),
  }));
}
