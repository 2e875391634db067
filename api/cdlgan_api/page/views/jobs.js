// The list of jobs, a page at a time.

import { changeSettings, settings } from "../address.js";
import { get, post, remove } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted } from "../format.js";
import { action, toast } from "../parts/actions.js";
import { choiceColumn, compareButton } from "../parts/chosen.js";
import { field, select, showErrors, text, TYPING_PAUSE_MS } from "../parts/forms.js";
import { JOB_COLUMNS, someOf, UNFINISHED } from "../parts/job-table.js";
import { empty, heading, notice, pager, table } from "../parts/widgets.js";

const STATUSES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["train", "sample", "evaluate", "export", "project", "import", "keep"];
const COLUMNS = [choiceColumn(({ kind }) => kind === "train"), ...Object.values(JOB_COLUMNS)];

const SORTS = [
  ["", "Newest"],
  ["oldest", "Oldest"],
  ["score", "Best score"],
  ["longest", "Longest running"],
];
const MOST_AT_ONCE = 1000;

const isFiltered = (query) => [...query.keys()].some((name) => !["sort", "cursor"].includes(name));

/** The address has days, which begin and end by the reader's clock. */
function apiQuery(query) {
  const { from, to, ...rest } = Object.fromEntries(query);
  const moment = (day, time) => day && (new Date(`${day}T${time}`).toJSON() ?? day);
  return { ...rest, since: moment(from, "00:00"), until: moment(to, "24:00") };
}

export function jobs(page) {
  const filters = filterForm(page, () => refresh());
  const list = h("div.stack");

  const refresh = page.watch(async () => {
    const query = settings();
    const answer = await get("jobs", apiQuery(query)).catch((problem) => {
      if (problem.status !== 422) throw problem;
      return { items: [], problem };
    });
    if (`${query}` !== `${settings()}`) return;
    const { items, next, problem } = answer;
    showErrors(filters, problem && { errors: problem.errors.map(plainly) });
    const kinds = new Set(items.map(({ score }) => score?.kind).filter(Boolean));
    const nothing =
      isFiltered(query) || problem ? empty("No job matches.") : welcome(page.mayWrite);
    const mayAct = page.mayWrite && isFiltered(query) && items.length > 0;
    redraw(
      list,
      query.get("sort") === "score" &&
        kinds.size > 1 &&
        notice(
          "plain",
          "Scores that were taken in different ways cannot be compared, so each kind is ranked on its own.",
        ),
      h("div.card.flush", { "data-key": "jobs" }, items.length ? table(COLUMNS, items) : nothing),
      h(
        "div.heading",
        { "data-key": "foot" },
        h("div.actions", mayAct && bulkActions(query, page, refresh)),
        pager(next),
      ),
    );
  }, 2);

  const train = page.mayWrite && h("a.button.primary", { href: "#/new/jobs" }, "Train a model");
  return h("div.view", heading("Jobs", compareButton(), train).node, filters, list);
}

const plainly = ({ field, message }) => ({
  field,
  message: message.includes("pattern")
    ? "A name has only letters, digits, dots, dashes and underscores."
    : message,
});

function filterForm({ query, signal }, refresh) {
  const choice = (name, values) => select(name, [["", "All"], ...values], query.get(name));
  const typed = (name, placeholder = "Exact name", type = "search") =>
    text(name, { type, value: query.get(name), placeholder });
  let timer;
  const apply = () => {
    const given = [...new FormData(node)].map(([name, value]) => [name, value.trim()]);
    changeSettings({ ...Object.fromEntries(given), cursor: null });
    refresh();
  };
  const oninput = ({ target }) => {
    clearTimeout(timer);
    if (target.options) apply();
    else timer = setTimeout(() => signal.aborted || apply(), TYPING_PAUSE_MS);
  };
  const more = h(
    "div.filters",
    field("Kind", choice("kind", KINDS)),
    field("Tag", typed("tag")),
    field("Method", typed("method")),
    field("Dataset", typed("dataset")),
    field("Owner", typed("owner")),
    field("Sent from", typed("from", null, "date")),
    field("Sent up to", typed("to", null, "date")),
    query.has("study") && field("Study", typed("study")),
    query.has("parent") && field("Made from", typed("parent")),
  );
  const open = [...more.querySelectorAll("[name]")].some(({ value }) => value);
  const node = h(
    "form",
    { role: "search", oninput, onsubmit: (event) => event.preventDefault() },
    h(
      "div.filters",
      field("Search", typed("search", "Name, notes, tag, dataset or the start of an id")),
      field("Status", choice("status", STATUSES)),
      field("Sort by", select("sort", SORTS, query.get("sort"))),
    ),
    h("details", { open }, h("summary", "More filters"), more),
    h("p.error", { role: "alert" }),
  );
  return node;
}

/** Each acts on the jobs that its question counted, and on none that came since. */
function bulkActions(query, { mayChange }, refresh) {
  const bulk = (verb, state, isTouched, warning, order) => {
    async function run({ ask }) {
      const { items, next } = await get("jobs", {
        ...apiQuery(query),
        cursor: null,
        limit: MOST_AT_ONCE,
      });
      const touched = items.filter((job) => mayChange(job) && isTouched(job));
      const among = next ? ` among the first ${counted(MOST_AT_ONCE, "match", "matches")}` : "";
      if (!touched.length)
        return toast(`There is no ${state} job of yours${among || " among these"}.`);
      const question = `${verb} ${counted(touched.length, `${state} job`)}${among}${warning}?`;
      if (!(await ask(verb, [question, someOf(touched)]))) return;
      const refusals = [];
      for (const { id } of touched) await order(id).catch(({ message }) => refusals.push(message));
      refresh();
      if (refusals.length)
        throw new Error(`It left ${counted(refusals.length, "job")}. ${refusals[0]}`);
    }
    return action(`${verb} matching jobs`, run, { class: "danger" });
  };
  const isUnfinished = ({ status }) => UNFINISHED.includes(status);
  return [
    bulk("Cancel", "unfinished", isUnfinished, " for good", (id) => post(`jobs/${id}/cancel`)),
    bulk(
      "Delete",
      "finished",
      (job) => !isUnfinished(job),
      ", with all files and logs",
      (id) => remove(`jobs/${id}`),
    ),
  ];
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
