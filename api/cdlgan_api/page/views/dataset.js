// One dataset: what the model will see, and what was left out.

import { get, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, count, counted } from "../format.js";
import { deleteAction } from "../parts/actions.js";
import { download, downloadPath } from "../parts/downloads.js";
import { someOf } from "../parts/job-table.js";
import { picture } from "../parts/picture.js";
import { scoring } from "../parts/scoring.js";
import * as ui from "../parts/widgets.js";

export function dataset(page) {
  const top = ui.heading(page.id);
  const body = h("div.stack");
  const score = async (request, { go }) =>
    go(`/jobs/${(await post("jobs", { ...request, dataset: page.id })).id}`);
  const scores = scoring(page, "Score it against another dataset", "Choose one", score);
  scores.classList.add("card");
  scores.hidden = true;

  page.watch(async () => {
    let dataset;
    try {
      dataset = await get(`datasets/${page.id}`);
    } catch (problem) {
      if (problem.status !== 404) throw problem;
      // After a failed import, this gives the cause.
      if (page.signal.aborted) return;
      scores.hidden = true;
      top.show(page.id, null, h("a.button", { href: "#/datasets" }, "Add a dataset"));
      return redraw(body, ui.notice("error", problem.message));
    }
    const job = dataset.status === "importing" && (await get(`jobs/${dataset.job}`));
    if (page.signal.aborted) return;
    scores.hidden = !page.mayWrite;
    top.show(dataset.name, origin(dataset), buttons(dataset, page));
    redraw(
      body,
      dataset.status === "ready"
        ? contents(dataset)
        : job
          ? importing(job)
          : ui.notice("plain", "This dataset is built in. It is stored when a job first uses it."),
    );
  }, 2);

  return h("div.view", top.node, body, scores);
}

function origin({ name, status, owner, created_at, job }) {
  if (!job) return null;
  return [
    ui.badge(status === "ready" ? "succeeded" : "running", status),
    h("span", `by ${owner}, `, ui.time(created_at)),
    ui.jobLink(job, "Import job"),
    h("a", { href: `#/jobs?dataset=${name}` }, "Jobs that use it"),
  ];
}

function buttons(dataset, page) {
  const { name, status } = dataset;
  return [
    page.mayWrite && h("a.button.primary", { href: `#/new/jobs?dataset=${name}` }, "Train on it"),
    status === "ready" &&
      page.mayChange(dataset) &&
      deleteAction(() => whatDependsOn(name), `datasets/${name}`),
  ];
}

async function whatDependsOn(name) {
  const { trained, unfinished, jobs } = await get(`datasets/${name}/dependents`);
  return [
    `Delete the dataset ${name}?`,
    trained > 0 &&
      `${counted(trained, "finished run")} could no longer be trained further. Models, samples and exports stay.`,
    unfinished > 0 && `${counted(unfinished, "unfinished job")} would fail:`,
    unfinished > 0 && someOf(jobs, unfinished),
    !trained && !unfinished && "No job depends on it.",
  ];
}

function importing({ progress: { step, total }, waiting }) {
  const state = waiting ?? (total ? `${count(step)} of ${count(total)} read.` : "Starting.");
  return ui.card("Importing", h("p", state), ui.bar(step, total, "Import"));
}

function contents({
  name,
  sha256,
  images,
  resolution,
  channels,
  classes,
  class_counts,
  duplicates,
  blank,
  notes,
  skipped,
  skipped_count,
  stored_bytes,
}) {
  const preview = `datasets/${name}/preview.png`;
  return h(
    "div.columns",
    ui.card(
      "What the model will see",
      h("div.actions", downloadPath("PNG", `${name}-preview.png`, preview)),
      h("div.frame", picture(preview, sha256, `Some images of ${name}`)),
    ),
    h(
      "div.stack",
      ui.card(
        "Contents",
        ui.facts([
          ["Images", count(images)],
          ["Size", `${resolution} px`],
          ["Stored", bytes(stored_bytes)],
          ["Colour", channels === 1 ? "Grey" : "RGB"],
          ["Classes", count(classes.length)],
          ["Duplicates", duplicates == null ? null : count(duplicates)],
          ["Blank", blank == null ? null : count(blank)],
        ]),
        ui.chips(classes, class_counts),
        h("p.help.id", `SHA-256 ${sha256}`),
      ),
      notes.length > 0 &&
        ui.card(
          "Notes",
          notes.map((note) => h("p", note)),
        ),
      ui.card("Skipped files", skippedFiles(name, skipped, skipped_count)),
    ),
  );
}

function skippedFiles(name, skipped, total) {
  if (!total) return ui.empty("None. Every picture was read.");
  const columns = [
    ["File", ({ file }) => file, "text"],
    ["Why", ({ reason }) => reason, "text"],
  ];
  return [
    h(
      "div.actions",
      download("List", `${name}-skipped.json`, () => JSON.stringify(skipped, null, 2)),
    ),
    h(
      "p.help",
      `${counted(total, "file")} could not be used.`,
      total > skipped.length && ` These are the first ${count(skipped.length)}.`,
    ),
    h(
      "div.scrolling",
      { tabindex: 0 },
      ui.table(columns, skipped, () => null),
    ),
  ];
}
