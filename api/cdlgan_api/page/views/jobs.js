// The list of jobs, a page at a time.

import { changeSettings, settings } from "../address.js";
import { get } from "../api.js";
import { h, redraw } from "../dom.js";
import { choiceColumn, compareButton } from "../parts/chosen.js";
import { field, select, text, TYPING_PAUSE_MS } from "../parts/forms.js";
import { JOB_COLUMNS } from "../parts/job-table.js";
import { empty, heading, notice, pager, table } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["train", "sample", "evaluate", "export", "import"];
const COLUMNS = [choiceColumn(({ kind }) => kind === "train"), ...Object.values(JOB_COLUMNS)];

export function jobs({ query, watch, signal, mayWrite }) {
  const asked = Object.fromEntries(query);
  const choice = (name, values) => select(name, [["", "All"], ...values], asked[name]);
  const typed = (name) =>
    text(name, { type: "search", value: asked[name], placeholder: "Exact name" });
  let timer;
  const apply = () => {
    changeSettings({ ...Object.fromEntries(new FormData(filters)), cursor: null });
    refresh();
  };
  const oninput = ({ target }) => {
    clearTimeout(timer);
    if (target.options) apply();
    else timer = setTimeout(() => signal.aborted || apply(), TYPING_PAUSE_MS);
  };
  const filters = h(
    "form.filters",
    { role: "search", oninput, onsubmit: (event) => event.preventDefault() },
    field("Status", choice("status", STATUSES)),
    field("Kind", choice("kind", KINDS)),
    field("Dataset", typed("dataset")),
    field("Owner", typed("owner")),
    asked.study && field("Study", typed("study")),
    asked.parent && field("Made from", typed("parent")),
  );
  const list = h("div");

  const refresh = watch(async () => {
    const query = settings();
    try {
      const { items, next } = await get("jobs", Object.fromEntries(query));
      if (`${query}` !== `${settings()}`) return;
      const nothing = query.size ? empty("No job matches.") : welcome(mayWrite);
      redraw(
        list,
        h("div.card.flush", items.length ? table(COLUMNS, items) : nothing),
        pager(next),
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
