// Jobs as rows.

import { h } from "../dom.js";
import { bytes, chosenFields, count, figure, jobTitle } from "../format.js";
import { qualityScores, referenceOf } from "./curves.js";
import { picture } from "./picture.js";
import { badge, bar, jobLink, time } from "./widgets.js";

export const UNFINISHED = ["queued", "running", "paused"];

/** Of a job, or a study's run. */
export const hasCollapsed = (job) => (job.result ?? job).collapsed;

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

export const scoredBy = (report, spec) => [
  h("small", `by ${report.extractor} against ${referenceOf(report, spec)}`),
  h("small", `on ${count(report.samples)} samples`),
];

export function scoreCell(scores, report, spec) {
  const [name, value] = qualityScores(scores)[0] ?? [];
  return name && [figure(value), h("small", name), report && scoredBy(report, spec)];
}

export const tagLinks = ({ tags }) =>
  tags.map((tag) => h("a.tag", { href: `#/jobs?${new URLSearchParams({ tag })}` }, tag));

/** The first few of `jobs`, which are `total` in all, as lines of a question. */
export function someOf(jobs, total = jobs.length) {
  const lines = jobs
    .slice(0, 8)
    .map(({ id, title, owner }) => h("small", `${title} (${id}, ${owner})`));
  return h(
    "span.listed",
    lines,
    total > lines.length && h("small", `and ${count(total - lines.length)} more`),
  );
}

function nameCell(job) {
  // The service gives the path from its root, which a proxy may have moved.
  const thumbnail = job.thumbnail && picture(job.thumbnail.split("/v1/").at(-1), job.attempt, "");
  return h(
    "div.pictured",
    h("div.frame", thumbnail),
    h(
      "div",
      jobLink(job.id, jobTitle(job)),
      h("small", chosenFields(job).join(", ")),
      h("small.id", job.id),
      tagLinks(job),
    ),
  );
}

export const JOB_COLUMNS = {
  name: ["Job", nameCell, "name"],
  status: [
    "Status",
    (job) => [jobBadge(job), job.place && h("small", `place ${count(job.place)}`)],
  ],
  progress: [
    "Progress",
    ({ progress, status, spec }) => progressCell(progress.step, progress.total, status, spec),
  ],
  score: [
    "Score",
    ({ score }) =>
      score && [
        figure(score.value),
        h("small", score.name, score.step && ` at step ${count(score.step)}`),
        scoredBy(score.scored_with),
      ],
    "number",
  ],
  size: ["Size", ({ stored_bytes }) => stored_bytes > 0 && bytes(stored_bytes), "number"],
  sent: ["Sent", (job) => [time(job.created_at), h("small", `by ${job.owner}`)]],
};
