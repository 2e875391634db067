// Jobs as rows.

import { h } from "../dom.js";
import { count, figure, jobTitle } from "../format.js";
import { badge, bar, jobLink, time } from "./widgets.js";

export const UNFINISHED = ["queued", "running", "paused"];

export const jobBadge = ({ status, pause_requested }) =>
  badge(status, status === "running" && pause_requested ? "pausing" : status);

export function progressCell(step, total, status) {
  if (!total) return null;
  return h(
    "div.meter",
    bar(step, total, "Progress", status),
    h("small", `${count(step)} / ${count(total)}`),
  );
}

export function scoreCell(scores) {
  const [name, value] = Object.entries(scores ?? {})[0] ?? [];
  return name && [figure(value), h("small", name)];
}

export const JOB_COLUMNS = {
  name: ["Job", (job) => [jobLink(job.id, jobTitle(job)), h("small.id", job.id)], "name"],
  status: ["Status", jobBadge],
  progress: [
    "Progress",
    ({ progress, status }) => progressCell(progress.step, progress.total, status),
    "minor",
  ],
  score: ["Score", (job) => scoreCell(job.result?.scores), "number"],
  owner: ["Owner", (job) => job.owner, "minor"],
  created: ["Sent", (job) => time(job.created_at), "minor"],
};
