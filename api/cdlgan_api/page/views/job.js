// One job of any kind.

import { get, getAll, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, chosenFields, count, duration, figure, jobTitle } from "../format.js";
import { action, deleteAction, finalAction } from "../parts/actions.js";
import { chosen } from "../parts/chosen.js";
import { describeBasis, qualityScores } from "../parts/curves.js";
import { artifactPath, download, downloadAll, downloadPath } from "../parts/downloads.js";
import { findings } from "../parts/findings.js";
import {
  hasCollapsed,
  jobBadge,
  scoreCell,
  tagLinks,
  totalOf,
  UNFINISHED,
} from "../parts/job-table.js";
import { labels } from "../parts/labels.js";
import { log } from "../parts/log.js";
import { modelUses } from "../parts/model-uses.js";
import { picture } from "../parts/picture.js";
import { training } from "../parts/training.js";
import * as ui from "../parts/widgets.js";

export function job(page) {
  const { id } = page;
  const top = ui.heading(id);
  const [state, samples, files, spec] = [h("div.stack"), h("div"), h("div.stack"), h("pre")];
  const [lines, specTitle] = [log(id), h("summary")];
  const found = h("div.stack");
  const stages = h("div", { hidden: true });
  const labelling = labels(id, () => refresh());
  const node = h("div.view", top.node, state, stages);
  let [job, run, uses, seen, best] = [];

  function layOut() {
    if (job.kind === "train")
      [run, uses] = [training(id, page.signal), modelUses(page, id, refresh)];
    const filesCard = ui.card("Files", files);
    node.append(
      run?.node ?? samples,
      found,
      uses ? h("div.columns", uses.node, filesCard) : filesCard,
      labelling.node,
      lines.node,
      h("details.card", specTitle, spec),
    );
  }

  const refresh = page.watch(async () => {
    const before = job;
    const fresh = await get(`jobs/${id}`);
    const step = fresh.result?.best_step;
    if (step && step !== best?.step)
      [best] = (await get(`jobs/${id}/metrics`, { cursor: step - 1, limit: 1 })).items;
    if (page.signal.aborted) return;
    job = fresh;
    if (!before) layOut();
    top.show(jobTitle(job), origin(job), buttons(job, page, refresh));
    redraw(state, remarks(job), progress(job, best));
    if (page.mayChange(job)) labelling.show(job);
    redraw(specTitle, job.provisional ? "Spec (provisional until a worker takes it)" : "Spec");
    redraw(spec, JSON.stringify(job.spec, null, 2));
    if (job.status !== before?.status) refreshOutputs();
  }, 1);

  const refreshOutputs = page.watch(async () => {
    const current = job;
    const moment = current && [current.status, current.attempt, current.progress.step].join();
    if (moment === seen && current?.status !== "running") return;
    const [artifacts] = await Promise.all([getAll(`jobs/${id}/artifacts`), lines.refresh()]);
    redraw(files, fileList(current, artifacts));
    redraw(stages, earlierStages(current, artifacts));
    stages.hidden = !stages.firstChild;
    redraw(
      samples,
      artifacts
        .filter(({ name }) => /^(samples|projection)\.(png|gif|webp)$/.test(name))
        .map(shown),
    );
    redraw(found, findings(current.result, id, artifacts));
    uses?.showJob(current, artifacts);
    await run?.refresh(current, artifacts);
    seen = moment;
  }, 2);

  function shown({ name, sha256 }) {
    const [title, frame] =
      job.kind === "project" ? ["The picture and its likeness", ".pair"] : ["Samples", ""];
    return ui.card(
      title,
      h(`div.frame.alone${frame}`, picture(artifactPath(id, name), sha256, title)),
    );
  }
  return node;
}

function origin(job) {
  const dataset = job.kind === "import" ? job.spec.name : job.spec.dataset?.replace("stacked:", "");
  const parent = job.spec.job ?? job.spec.fine_tune;
  return [
    jobBadge(job),
    h("span.id", job.id),
    h("span", `by ${job.owner}, `, ui.time(job.created_at)),
    // A projected picture is a dataset only until its job is over.
    dataset && job.kind !== "project" && h("a", { href: `#/datasets/${dataset}` }, "Dataset"),
    job.kind === "keep" && h("a", { href: `#/models/${job.spec.name}` }, "Model"),
    parent && ui.parentLink(parent),
    job.study && h("a", { href: `#/studies/${job.study}` }, "Study"),
    tagLinks(job),
    chosenFields(job).length > 0 && h("small", chosenFields(job).join(", ")),
  ];
}

function buttons(job, page, refresh) {
  const { id, status, kind } = job;
  const named = `${jobTitle(job)} (${id})`;
  // Resumed as it is, it would diverge again.
  const hasDiverged = kind === "train" && job.error?.includes("Training diverged");
  const order = (verb) => () => post(`jobs/${id}/${verb}`).then(refresh);
  const isStopped = status === "paused" || status === "failed" || job.pause_requested;
  const mayPause = kind === "train" && (isStopped || UNFINISHED.includes(status));
  const controls = [
    mayPause &&
      action(isStopped ? "Resume" : "Pause", order(isStopped ? "resume" : "pause"), {
        class: !hasDiverged && "primary",
      }),
    UNFINISHED.includes(status)
      ? finalAction(
          "Cancel",
          `End ${named} for good? What it has made so far stays.`,
          order("cancel"),
        )
      : deleteAction(`Delete ${named}, with its files and log?`, `jobs/${id}`),
  ];
  return [
    hasDiverged &&
      page.mayWrite &&
      h("a.button.primary", { href: `#/new/jobs?like=${id}&rates=lower` }, "Copy with lower rates"),
    kind === "train" && h("a.button", { href: chosen.with(id) }, "Compare"),
    !["import", "keep", "project"].includes(kind) &&
      page.mayWrite &&
      h("a.button", { href: `#/new/jobs?like=${id}` }, "Copy"),
    page.mayChange(job) && controls,
  ];
}

function remarks(job) {
  const { error, waiting, warnings, notes } = job;
  const tone = (warning) =>
    hasCollapsed(job) && warning.includes("collapsed") ? "error" : "warning";
  return [
    error && ui.notice("error", h("strong", "It failed. "), error),
    waiting && ui.notice("plain", waiting),
    notes && ui.notice("plain", h("strong", "Notes. "), notes),
    warnings.map((warning) => ui.notice(tone(warning), warning)),
  ];
}

function progress({ kind, status, progress, result, attempt, spec, place, stored_bytes }, best) {
  const { step, total, activity, images_per_second, eta_seconds } = progress;
  const isRunning = status === "running";
  return h(
    "section.card",
    { "data-key": "progress", "aria-label": "Progress" },
    ui.facts([
      ["Place in the queue", place && count(place)],
      [
        kind === "train" ? "Step" : "Done",
        [count(step), total > 0 && h("small", ` of ${totalOf(total, spec)}`)],
      ],
      ["Time limit", spec.max_seconds && duration(spec.max_seconds)],
      ["Time left", isRunning && duration(eta_seconds)],
      ["Images a second", isRunning && count(images_per_second)],
      [
        "Now",
        isRunning &&
          activity &&
          `${activity.activity} ${count((100 * activity.done) / (activity.total || 1))}%`,
      ],
      ...scoreFacts(result, best),
      ["Likeness", result?.psnr != null && `${figure(result.psnr, 3)} dB`],
      ["Class", result?.class_name],
      ["Training time", result?.train_seconds && duration(result.train_seconds)],
      ["Device", result?.device],
      ["Stored", stored_bytes > 0 && bytes(stored_bytes)],
      ["Attempt", attempt > 1 && attempt],
    ]),
    (total > 0 || isRunning) && ui.bar(step, total, "Progress", status),
    result?.score_report && h("p.help", describeBasis(result.score_report, spec)),
  );
}

/** Each score stands with the step that it is from. `best` is the metrics of the best step. */
function scoreFacts(result, best) {
  const at = (value, step) => [figure(value), step && h("small", ` at step ${count(step)}`)];
  const scores = qualityScores(result?.scores);
  const [first] = scores[0] ?? [];
  const wasBetter = best && best.step === result?.best_step && best.step !== result.step;
  return [
    ...scores.map(([name, value]) => [name, at(value, result.step)]),
    [`Best ${first}`, Boolean(first && wasBetter) && at(best.values[first], best.step)],
  ];
}

function earlierStages({ id, spec, result, stages }, artifacts) {
  const model = (stage) =>
    artifacts
      .filter(({ role, step }) => role === "model" && step === stage.step)
      .map(({ name }) => downloadPath(name, name, artifactPath(id, name)));
  const columns = [
    ["Step", ({ step }) => count(step)],
    ["Model", model, "file"],
    ["Score", ({ scores, score_report }) => scoreCell(scores, score_report, spec), "number"],
  ];
  const earlier = stages.filter(({ step }) => step !== result?.step);
  return (
    earlier.length > 0 &&
    ui.card(
      "Finished earlier",
      ui.table(columns, earlier, ({ step }) => step),
    )
  );
}

function fileList({ id, kind, spec, created_at }, artifacts) {
  const role = ({ role, best }) => (best ? ui.badge("succeeded", "best") : role);
  const columns = [
    ["File", ({ name }) => downloadPath(name, name, artifactPath(id, name)), "file name"],
    ["Role", role],
    ["Size", ({ size }) => bytes(size), "number"],
  ];
  // Grids have the slider.
  const listed = artifacts.filter(({ role }) => role !== "grid").reverse();
  const size = artifacts.reduce((sum, { size }) => sum + size, 0);
  const eventsName = `events.out.tfevents.${Math.floor(Date.parse(created_at) / 1000)}.${id}`;
  return [
    h(
      "div.actions",
      artifacts.length > 1 &&
        downloadAll(
          `All files (${bytes(size)})`,
          id,
          artifacts.map(({ name }) => name),
        ),
      kind === "train" &&
        downloadPath("Metrics CSV", `${id}-metrics.csv`, `jobs/${id}/metrics.csv`),
      kind === "train" && downloadPath("TensorBoard", eventsName, `jobs/${id}/metrics.tfevents`),
      download("Spec", `${id}.json`, () => JSON.stringify(spec, null, 2)),
    ),
    listed.length > 0 && table(columns, listed),
  ];
}

const table = (columns, artifacts) => ui.table(columns, artifacts, ({ name }) => name);
