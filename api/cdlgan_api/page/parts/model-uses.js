// What can be made from a training job's model: samples, exports, and more training.

import { get, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, jobTitle } from "../format.js";
import { action } from "./actions.js";
import { artifactPath, downloadAll, downloadPath } from "./downloads.js";
import { amount, field, form, number, offer, select, wholeNumbers, words } from "./forms.js";
import { JOB_COLUMNS } from "./job-table.js";
import { card, empty, jobLink, table } from "./widgets.js";

const FORMATS = [
  ["grid", "One grid (PNG)"],
  ["zip", "A PNG each (zip)"],
  ["npz", "An array (npz)"],
  ["gif", "Animation (GIF)"],
  ["webp", "Animation (WebP)"],
];

export function modelUses(page, onChange) {
  const { id } = page;
  const classes = field(
    "Classes",
    words("classes", { placeholder: "All" }),
    "Names, apart by commas.",
  );
  const perClass = field("Per class", number("per_class"), "In place of count.");
  const checkpoint = select("checkpoint", []);
  const submit = async (spec) => {
    const { value } = checkpoint;
    await post("jobs", { job: id, ...spec, checkpoint: Number(value) || value });
    refresh();
  };
  const sampling = form(
    "Make samples",
    (values) => submit({ kind: "sample", ...values }),
    h(
      "div.fields",
      field("Format", select("format", FORMATS)),
      field("Count", number("count", "Default")),
      field("Checkpoint", checkpoint),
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
    ),
  );
  const exporting = (format, name) =>
    action(`Export ${name}`, () => submit({ kind: "export", format }));
  sampling
    .querySelector(".actions")
    .append(exporting("safetensors", "safetensors"), exporting("onnx", "ONNX"));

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

  function show(job, artifacts) {
    const hasModel = artifacts.some(({ role }) => role === "checkpoint" || role === "model");
    const finished = job.stages.map(({ step }) => [step, `Step ${count(step)}`]);
    offer(checkpoint, ["auto", "latest", "best", ...finished]);
    waiting.hidden = hasModel;
    sampling.hidden = !hasModel || !page.mayWrite;
    classes.hidden = perClass.hidden = !job.spec.model.conditional;
    further.hidden = !page.mayChange(job) || !["succeeded", "paused"].includes(job.status);
  }

  sampling.hidden = further.hidden = true;
  return { node: card("Use the model", waiting, sampling, made, further), show };
}

function result({ id, result }) {
  if (result?.artifacts) return downloadAll("Download", id, result.artifacts);
  return (
    result?.artifact && downloadPath("Download", result.artifact, artifactPath(id, result.artifact))
  );
}
