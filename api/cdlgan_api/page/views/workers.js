// The live workers, and what each is running.

import { getAll } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted } from "../format.js";
import { badge, empty, heading, jobLink, table, time } from "../parts/widgets.js";

function state({ draining, trouble, leases }) {
  if (draining) return badge("paused", "leaving");
  if (trouble) return badge("failed", "unwell");
  return leases.length ? badge("running", "busy") : badge("queued", "idle");
}

function hardware({ cores, gpus, mps }) {
  return [counted(cores, "core"), gpus.length && counted(gpus.length, "GPU"), mps && "Apple GPU"]
    .filter(Boolean)
    .join(", ");
}

const COLUMNS = [
  ["Worker", ({ name, trouble }) => [name, trouble && h("small.error", trouble)], "name"],
  ["State", state],
  ["Hardware", hardware, "text"],
  [
    "Plug-ins",
    ({ plugins }) =>
      Object.entries(plugins).map(([name, from]) => h("div", name, h("small", from))),
    "text",
  ],
  [
    "Running",
    ({ leases }) =>
      leases.map(({ job_id, device }) => h("div", jobLink(job_id), h("small", `on ${device}`))),
  ],
  ["Started", ({ started_at }) => time(started_at)],
];

export function workers({ watch }) {
  const list = h("div.card.flush");
  watch(async () => {
    const items = await getAll("workers");
    const nothing = empty(
      "No worker is alive, so jobs wait. ",
      h("code", "cdlgan worker"),
      " starts one.",
    );
    redraw(list, items.length ? table(COLUMNS, items) : nothing);
  }, 2);
  return h("div.view", heading("Workers").node, list);
}
