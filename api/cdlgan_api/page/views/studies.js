// The list of studies, and the form for a new one.

import { get, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { choiceColumn, compareButton } from "../parts/chosen.js";
import { withDraft } from "../parts/drafts.js";
import { specForm } from "../parts/forms.js";
import { progressCell } from "../parts/job-table.js";
import { badge, empty, heading, pager, table, time } from "../parts/widgets.js";

const EXAMPLE = `name: Does CDL help?
base:
  dataset: digits
  model: {width: 16}
  steps: 1000
  evaluation: {extractor: classifier, every: 200}
vary:
  method: [plain, cdl]
seeds: [0, 1, 2]
`;

/** `[runs that are over, all runs]`. */
export function runsOver(runs) {
  const total = Object.values(runs).reduce((sum, count) => sum + count, 0);
  return [total - (runs.queued ?? 0) - (runs.running ?? 0) - (runs.paused ?? 0), total];
}

const COLUMNS = [
  choiceColumn(),
  [
    "Study",
    ({ id, name }) => [h("a", { href: `#/studies/${id}` }, name ?? "Unnamed"), h("small.id", id)],
    "name",
  ],
  ["Status", ({ status }) => badge(status)],
  ["Runs over", ({ runs, status }) => progressCell(...runsOver(runs), status)],
  ["Owner", ({ owner }) => owner],
  ["Sent", ({ created_at }) => time(created_at)],
];

export function studies({ query, watch, mayWrite }) {
  const list = h("div");
  watch(async () => {
    const { items, next } = await get("studies", { cursor: query.get("cursor") });
    const nothing = empty(
      "No studies yet. A study trains every combination of some settings, over several seeds.",
    );
    redraw(list, h("div.card.flush", items.length ? table(COLUMNS, items) : nothing), pager(next));
  }, 3);
  const add = mayWrite && h("a.button.primary", { href: "#/new/studies" }, "New study");
  return h("div.view", heading("Studies", compareButton(), add).node, list);
}

export function newStudy() {
  const start = async (spec, { go }) => go(`/studies/${(await post("studies", spec)).id}`);
  return h(
    "div.view.medium",
    heading("New study").node,
    h("section.card", withDraft("study", specForm("Start the study", start, EXAMPLE))),
  );
}
