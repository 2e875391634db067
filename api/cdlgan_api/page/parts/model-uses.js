// What can be made from a training job's model, or a kept one.

import { get, post, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, jobTitle, percent } from "../format.js";
import { action } from "./actions.js";
import { artifactPath, downloadAll, downloadPath } from "./downloads.js";
import * as forms from "./forms.js";
import { JOB_COLUMNS, scoreCell } from "./job-table.js";
import { projections } from "./projections.js";
import { scoring } from "./scoring.js";
import { card, empty, jobLink, table } from "./widgets.js";

const { amount, checkbox, field, form, number, offer, select, text, wholeNumbers, words } = forms;
const FORMATS = [
  ["grid", "One grid (PNG)"],
  ["zip", "A PNG each (zip)"],
  ["npz", "An array (npz)"],
  ["gif", "Animation (GIF)"],
  ["webp", "Animation (WebP)"],
];

/** `id` is as a spec names the model. `onChange` hears that its job was trained further. */
export function modelUses(page, id, onChange) {
  const classes = field(
    "Classes",
    words("classes", { placeholder: "All" }),
    "Names, apart by commas.",
  );
  const perClass = field(
    "Per class",
    number("per_class"),
    "In place of count. A zip or an npz is then labelled.",
  );
  const checkpoint = select("checkpoint", []);
  const checkpoints = h("div.fields", field("Checkpoint", checkpoint));
  const submit = async (spec) => {
    const chosen = Number(checkpoint.value) || checkpoint.value || undefined;
    const job = await post("jobs", { job: id, checkpoint: chosen, ...spec });
    refresh();
    return job;
  };
  const reference = field(
    "Copies of",
    text("reference", { placeholder: "Its training pictures" }),
    "A dataset's name.",
  );
  const dropping = field(
    "Drop copies",
    checkbox("drop_copies"),
    "Replaces samples that repeat a real picture.",
  );
  reference.hidden = true;
  dropping.onchange = ({ target }) => (reference.hidden = !target.checked);
  const sampling = form(
    "Make samples",
    (values) => submit({ kind: "sample", ...values }),
    h(
      "div.fields",
      field("Format", select("format", FORMATS)),
      field("Count", number("count", "Default")),
    ),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.fields",
        field("Seed", number("seed", "Default")),
        field("Seeds", wholeNumbers("seeds"), "One picture each, in place of seed and count."),
        field("Truncation", number("truncation", "Default"), "Below 1: more typical, less varied."),
        classes,
        perClass,
      ),
      h("div.fields.pairs", dropping, reference),
    ),
  );
  const exporting = (format, name) =>
    action(`Export ${name}`, () => submit({ kind: "export", format }));
  const fineTune = ({ go }) =>
    go(withQuery("/new/jobs", { fine_tune: id, checkpoint: checkpoint.value }));
  sampling
    .querySelector(".actions")
    .append(
      exporting("safetensors", "safetensors"),
      exporting("onnx", "ONNX"),
      action("Fine-tune", fineTune),
    );

  let shape;
  const resolution = async () => (shape ?? (await get(`jobs/${id}/shape`))).resolution;
  const projecting = projections(page, id, submit, resolution);

  async function keep({ name }, { go }) {
    const kept = await post(withQuery("models", { name, job: id, checkpoint: checkpoint.value }));
    go(`/models/${kept.name}`);
  }
  const keeping = h(
    "details",
    h("summary", "Keep it by name"),
    form(
      "Keep the model",
      keep,
      field("Call it", text("name"), "A copy, which outlives this job."),
    ),
  );
  const uses = h(
    "div.stack",
    checkpoints,
    sampling,
    scoring(page, "Score the model", "Its dataset", submit),
    projecting.node,
    keeping,
  );

  const trainFurther = async (values) => {
    await post(`jobs/${id}/resume`, values);
    onChange();
  };
  const further = h(
    "details",
    h("summary", "Train further"),
    form(
      "Go on training",
      trainFurther,
      h(
        "div.fields",
        field("New total of steps", number("steps")),
        field("New total of minutes", amount("max_seconds", "minutes")),
      ),
    ),
  );
  const [waiting, made] = [empty("This needs a checkpoint, and there is none yet."), h("div")];

  const refresh = page.watch(async () => {
    const { items, next } = await get("jobs", { parent: id, limit: 10 });
    const columns = [
      ["Made from it", (job) => jobLink(job.id, jobTitle(job)), "name"],
      JOB_COLUMNS.status,
      ["", result, "number"],
    ];
    redraw(
      made,
      items.length > 0 && table(columns, items),
      next && h("a", { href: `#/jobs?parent=${id}` }, "All of them"),
    );
  }, 2);

  function show(model, isUsable) {
    waiting.hidden = isUsable;
    uses.hidden = !isUsable || !page.mayWrite;
    classes.hidden = perClass.hidden = !model.spec.model.conditional;
    projecting.node.hidden = dropping.hidden = model.spec.model.backbone === "mlp";
    projecting.show(model);
  }

  function showJob(job, artifacts) {
    const hasModel = artifacts.some(({ role }) => role === "checkpoint" || role === "model");
    const finished = job.stages.map(({ step }) => [step, `Step ${count(step)}`]);
    offer(checkpoint, ["auto", "latest", "best", ...finished]);
    further.hidden = !page.mayChange(job) || !["succeeded", "paused"].includes(job.status);
    show(job, hasModel);
  }

  function showModel(model) {
    shape = model;
    checkpoints.hidden = keeping.hidden = true;
    show(model, true);
  }

  waiting.hidden = uses.hidden = further.hidden = true;
  return { node: card("Use the model", waiting, uses, further, made), showJob, showModel };
}

function result({ id, spec, result }) {
  if (result?.score_report) {
    const { scores, score_report } = result;
    const copies = scores.copies != null && h("small", `${percent(scores.copies)} copies`);
    return [scoreCell(scores, score_report, spec), copies];
  }
  if (result?.artifacts) return downloadAll("Download", id, result.artifacts);
  return (
    result?.artifact && downloadPath("Download", result.artifact, artifactPath(id, result.artifact))
  );
}
