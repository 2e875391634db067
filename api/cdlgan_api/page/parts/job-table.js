// Jobs as rows.

import { h } from "../dom.js";
import { count, figure, jobTitle } from "../format.js";
import { referenceOf } from "./curves.js";
import { badge, bar, jobLink, time } from "./widgets.js";

export const UNFINISHED = ["queued", "running", "paused"];

export const isCollapse = (warning) => warning.startsWith("The samples have collapsed");
export const hasCollapsed = ({ warnings }) => warnings.some(isCollapse);

export function jobBadge(job) {
  const { status, pause_requested } = job;
  const text = status === "running" && pause_requested ? "pausing" : status;
  return hasCollapsed(job) ? badge("failed", `${text}, collapsed`) : badge(status, text);
}

/** Under a time limit, the total is an estimate. */
export const totalOf = (total, spec) => `${spec?.max_seconds ? "about " : ""}${count(total)}`;

export function progressCell(step, total, status, spec) {
  if (!total) return null;
  return h(
    "div.meter",
    bar(step, total, "Progress", status),
    h("small", `${count(step)} / ${totalOf(total, spec)}`),
  );
}

export const scoredBy = (report, spec) =>
  h("small", `by ${report.extractor} against ${referenceOf(report, spec)}`);

export function scoreCell(scores, report, spec) {
  const [name, value] = Object.entries(scores ?? {})[0] ?? [];
  return name && [figure(value), h("small", name), report && scoredBy(report, spec)];
}

export const JOB_COLUMNS = {
  name: ["Job", (job) => [jobLink(job.id, jobTitle(job)), h("small.id", job.id)], "name"],
  status: ["Status", jobBadge],
  progress: [
    "Progress",
    ({ progress, status, spec }) => progressCell(progress.step, progress.total, status, spec),
  ],
  score: [
    "Score",
    ({ result, spec }) => scoreCell(result?.scores, result?.score_report, spec),
    "number",
  ],
  owner: ["Owner", (job) => job.owner],
  created: ["Sent", (job) => time(job.created_at)],
};
