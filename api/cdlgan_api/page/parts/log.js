// A job's log, which grows at its end.

import { getAll } from "../api.js";
import { h } from "../dom.js";
import { download } from "./downloads.js";
import { card } from "./widgets.js";

// Swedish writes local time as 2027-01-31 23:59:59.
const clock = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });

export function log(jobId) {
  const lines = h("pre.log", {
    tabindex: 0,
    role: "log",
    "aria-live": "off",
    "aria-label": "Log lines",
  });
  let cursor = null;
  let attempt = 1;

  function written(line) {
    const turn = line.attempt === attempt ? "" : `— attempt ${line.attempt} —\n`;
    attempt = line.attempt;
    const node = line.node ? `[node ${line.node}] ` : "";
    return `${turn}${clock.format(new Date(line.time))}  ${node}${line.message}\n`;
  }

  async function refresh() {
    const fresh = await getAll(`jobs/${jobId}/logs`, { cursor });
    if (!fresh.length) return;
    const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 8;
    cursor = fresh.at(-1).id;
    lines.append(fresh.map(written).join(""));
    if (isAtEnd) lines.scrollTop = lines.scrollHeight;
  }

  const saving = h(
    "div.actions",
    download("Log", `${jobId}.log`, () => lines.textContent),
  );
  return { node: card("Log", saving, lines), refresh };
}
