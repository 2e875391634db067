// The list of jobs, a page at a time.

import { get, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { choiceColumn, compareButton } from "../parts/chosen.js";
import { field, select, text, valuesOf } from "../parts/forms.js";
import { JOB_COLUMNS } from "../parts/job-table.js";
import { empty, go, heading, notice, pager, table } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["train", "sample", "evaluate", "export", "import"];
const COLUMNS = [choiceColumn(({ kind }) => kind === "train"), ...Object.values(JOB_COLUMNS)];

export function jobs({ query, watch, mayWrite }) {
  const asked = Object.fromEntries(query);
  const filter = (label, control) =>
    field(label, Object.assign(control, { id: `filter-${control.name}` }));
  const choice = (name, values) => select(name, [["", "All"], ...values], asked[name]);
  const typed = (name) =>
    text(name, { type: "search", value: asked[name], placeholder: "Exact name" });
  const apply = (event) => {
    event.preventDefault();
    go(withQuery("/jobs", valuesOf(filters)));
  };
  const filters = h(
    "form.filters",
    { role: "search", onchange: apply, onsubmit: apply },
    filter("Status", choice("status", STATUSES)),
    filter("Kind", choice("kind", KINDS)),
    filter("Dataset", typed("dataset")),
    filter("Owner", typed("owner")),
    asked.study && filter("Study", typed("study")),
    asked.parent && filter("Made from", typed("parent")),
  );
  const list = h("div");

  watch(async () => {
    try {
      const { items, next } = await get("jobs", asked);
      const nothing = query.size ? empty("No job matches.") : welcome(mayWrite);
      redraw(
        list,
        h("div.card.flush", items.length ? table(COLUMNS, items) : nothing),
        pager("jobs", query, next),
      );
    } catch (problem) {
      if (problem.status !== 422) throw problem;
      redraw(
        list,
        notice(
          "plain",
          "No job matches: a name has only letters, digits, dots, dashes and underscores.",
        ),
      );
    }
  }, 2);

  const train = mayWrite && h("a.button.primary", { href: "#/new/jobs" }, "Train a model");
  return h("div.view", heading("Jobs", compareButton(), train).node, filters, list);
}

function welcome(mayWrite) {
  const start = [
    h("a", { href: "#/datasets" }, " Add your own pictures"),
    ", or ",
    h("a", { href: "#/new/jobs?dataset=digits" }, "train on the built-in digits"),
    ".",
  ];
  return empty("No jobs yet.", mayWrite && start);
}
