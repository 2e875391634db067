// One study: its chart, its table and its runs.

import { settings, toggleSetting } from "../address.js";
import { get, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, counted, duration, figure, percent } from "../format.js";
import { deleteAction, finalAction } from "../parts/actions.js";
import { chosen } from "../parts/chosen.js";
import { cellsOf, comparison, FIRST_CELLS } from "../parts/comparison.js";
import { COPIES } from "../parts/curves.js";
import { download, downloadPath } from "../parts/downloads.js";
import { jobBadge, progressCell, scoreCell, scoredBy, UNFINISHED } from "../parts/job-table.js";
import * as ui from "../parts/widgets.js";
import { runsOver } from "./studies.js";

const MOST_RUNS = 50;
const RUN_COLUMNS = [
  [
    "Run",
    ({ id, cell, seed, error }) => [
      ui.jobLink(id, cell),
      h("small", `seed ${seed}`),
      error && h("small.error", error),
    ],
    "name",
  ],
  ["Status", (run) => (run.status ? jobBadge(run) : ui.badge("cancelled", "deleted"))],
  ["Progress", ({ step, steps, status }) => progressCell(step, steps, status)],
  ["Score", ({ scores, scored_with }) => scoreCell(scores, scored_with), "number"],
];

export function study(page) {
  const { id } = page;
  const top = ui.heading(id);
  const curves = comparison(page.signal);
  const [results, runs, saving, spec] = [h("div"), h("div"), h("div.actions"), h("pre")];
  let first;
  const isCharted = (name) => first.has(name) !== settings().getAll("cell").includes(name);

  const refresh = page.watch(async () => {
    const study = await get(`studies/${id}`);
    if (page.signal.aborted) return;
    first ??= new Set(study.table.rows.slice(0, FIRST_CELLS).map(({ name }) => name));
    const [over, total] = runsOver(study.runs);
    const line = [
      ui.badge(study.status),
      h("span.id", id),
      h("span", `${count(over)} of ${count(total)} runs over`),
      h("span", `by ${study.owner}, `, ui.time(study.created_at)),
    ];
    top.show(study.name ?? "Unnamed study", line, buttons(study, page, refresh));
    redraw(
      results,
      ui.table([tickColumn, ...resultColumns(study)], study.table.rows, ({ name }) => name),
    );
    redraw(saving, downloads(study));
    redraw(
      runs,
      ui.table(RUN_COLUMNS, study.jobs.slice(0, MOST_RUNS)),
      total > MOST_RUNS && h("a", { href: `#/jobs?study=${id}` }, "All runs"),
    );
    redraw(spec, JSON.stringify(study.spec, null, 2));
    await curves.show(cellsOf(study).filter(({ label }) => isCharted(label)));
  }, 3);

  const tick = ({ name }) => {
    const onchange = () => {
      toggleSetting("cell", name);
      refresh();
    };
    return h("input", {
      type: "checkbox",
      checked: isCharted(name),
      "aria-label": `Chart ${name}`,
      onchange,
    });
  };
  const tickColumn = [h("span.unseen", "On the chart"), tick, "tick"];

  return h(
    "div.view",
    top.node,
    ui.card("Curves", curves.node),
    ui.card("Results", saving, results),
    ui.card("Runs", runs),
    h("details.card", h("summary", "Spec"), spec),
  );
}

function buttons(study, page, refresh) {
  const path = `studies/${study.id}`;
  const ending = UNFINISHED.includes(study.status)
    ? finalAction("Cancel", `End the unfinished runs of ${study.name ?? study.id} for good?`, () =>
        post(`${path}/cancel`).then(refresh),
      )
    : deleteAction(`Delete ${study.name ?? study.id}, with all its jobs and their files?`, path);
  return [
    h("a.button", { href: chosen.with(study.id) }, "Compare"),
    page.mayChange(study) && ending,
  ];
}

function resultColumns({ table: { columns } }) {
  const cell = ({ name, collapsed }) => [
    name,
    collapsed > 0 && h("small.error", `${count(collapsed)} collapsed`),
  ];
  const spread = ({ mean, std }) => [
    figure(mean),
    std != null && h("span.help", ` ± ${figure(std, 2)}`),
  ];
  const outcomes = ({ runs }) =>
    Object.entries(runs)
      .filter(([, number]) => number)
      .map(([outcome, number]) => `${number} ${outcome}`)
      .join(", ");
  return [
    ["Cell", cell, "name"],
    ...columns.map(({ name, score, scored_with }) => [
      name,
      ({ scores: { [name]: own } }) => [
        score === COPIES ? percent(own.mean) : spread(own),
        own.n > 0 && score !== COPIES && scored_with && scoredBy(scored_with),
        own.n > 0 && h("small", counted(own.n, "seed")),
      ],
      "number",
    ]),
    ["Training time", ({ train_seconds }) => duration(train_seconds.mean), "number"],
    ["Runs", outcomes, "number"],
  ];
}

function downloads({ id, table, spec }) {
  const tables = { CSV: "csv", Markdown: "md", JSON: "json" };
  return [
    Object.entries(tables).map(([text, end]) =>
      downloadPath(text, `${id}.${end}`, `studies/${id}/table.${end}`),
    ),
    table.scores.length > 0 && downloadPath("Plot", `${id}.png`, `studies/${id}/plot.png`),
    download("Spec", `${id}-spec.json`, () => JSON.stringify(spec, null, 2)),
  ];
}
