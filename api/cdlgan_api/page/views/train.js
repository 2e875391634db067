// The short form that starts a training job, and the whole spec behind it.

import { dryRun, get, getAll, getDescription, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted, duration } from "../format.js";
import * as forms from "../parts/forms.js";
import { go, heading } from "../parts/widgets.js";

const { field, number, select } = forms;
const NO_SCORE = "none";
const TYPING_PAUSE_MS = 250;

const start = async (request) => go(`/jobs/${(await post("jobs", request)).id}`);

export function train({ query, watch }) {
  const holder = h("section.card");
  const edit = (request) => {
    holder.replaceChildren(forms.specForm("Start", start, JSON.stringify(request, null, 2)));
    holder.querySelector("textarea").focus();
  };

  watch(async () => {
    if (holder.firstChild) return;
    if (query.has("like")) {
      const { request } = await get(`jobs/${encodeURIComponent(query.get("like"))}`);
      // The copy has spent none of its time.
      return edit({ ...request, spent_seconds: undefined });
    }
    const [datasets, { components }] = await Promise.all([getAll("datasets"), getDescription()]);
    holder.append(shortForm(datasets, query.get("dataset"), components.schemas, edit));
  }, 30);

  return h("div.view.medium", heading("Train a model").node, holder);
}

/** The names in a field's schema, with the package of each plug-in. */
function choices(name, schema, ...more) {
  const plugins = new Map(Object.entries(schema["x-plugins"] ?? {}));
  const labelled = (each) => (plugins.has(each) ? [each, `${each} (${plugins.get(each)})`] : each);
  const names = schema.enum ?? schema.examples;
  return select(name, [["", "Default"], ...names.map(labelled), ...more]);
}

function requestOf(values) {
  const request = { kind: "train", ...values };
  return values.evaluation?.extractor === NO_SCORE ? { ...request, evaluation: null } : request;
}

function describeDataset({ status, images, resolution, classes }) {
  if (status === "available") return "Stored on first use.";
  if (status === "importing") return "The job waits for its import, and the sizes are settled then.";
  return `${counted(images, "image")} at ${resolution} px, ${counted(classes.length, "class", "classes")}.`;
}

function describeSpec({ method, model, steps, max_seconds, evaluation }) {
  const width = model.width ? ` of width ${model.width}` : "";
  const limits = [steps && counted(steps, "step"), max_seconds && duration(max_seconds)];
  const scoring = evaluation
    ? `scored by ${evaluation.extractor} on ${counted(evaluation.samples, "sample")}`
    : "not scored";
  return `This trains ${method}, ${model.backbone}${width}, for ${limits.filter(Boolean).join(" or ")}, ${scoring}.`;
}

function shortForm(datasets, wanted, schemas, edit) {
  const [spec, model, resources, evaluation] = ["TrainSpec", "ModelSpec", "Resources", "Evaluation"].map(
    (name) => schemas[name].properties,
  );
  const label = ({ name, status }) => [name, status === "available" ? `${name} (built in)` : name];
  const dataset = select("dataset", datasets.map(label), wanted);
  const byClass = field(
    "Learn each class",
    forms.checkbox("model.conditional"),
    "Clearer pictures, and samples by class name.",
  );
  const [about, summary] = [h("span"), h("p.help", { role: "status" })];
  let [latest, timer] = [];

  /** What is left empty shows the value that the service would give it. */
  async function showDryRun() {
    const asked = (latest = dryRun(requestOf(forms.valuesOf(node))));
    const answer = await asked.catch((problem) => ({ problem }));
    if (asked !== latest) return;
    forms.showErrors(node, answer.problem);
    redraw(summary, answer.spec && describeSpec(answer.spec));
    for (const control of node.querySelectorAll("select:not([name=dataset]), [inputmode]")) {
      const path = control.name.split(".");
      const usual = control.value ? undefined : path.reduce((at, name) => at?.[name], answer.spec);
      if (control.options) control.options[0].text = usual ? `${usual} (default)` : "Default";
      else control.placeholder = usual === null ? "None" : (usual ?? "Default");
    }
  }

  function refresh() {
    const chosen = datasets.find(({ name }) => name === dataset.value);
    byClass.hidden = chosen.status === "ready" && chosen.classes.length < 2;
    redraw(about, describeDataset(chosen));
    latest = clearTimeout(timer);
    timer = setTimeout(showDryRun, TYPING_PAUSE_MS);
  }

  const node = forms.form(
    "Start training",
    (values) => start(requestOf(values)),
    h(
      "div.fields.pairs",
      field("Dataset", dataset, about),
      field("Method", choices("method", spec.method), spec.method.description),
      field("Steps", number("steps"), "Updates of the generator. More can be added later."),
      field(
        "Time limit in minutes",
        forms.minutes("max_seconds"),
        "With steps too, whichever comes first.",
      ),
      field(
        "Score",
        choices("evaluation.extractor", evaluation.extractor, [NO_SCORE, "No score"]),
        "The network that compares samples with the data.",
      ),
    ),
    byClass,
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.fields",
        field("Recipe", choices("recipe", spec.recipe)),
        field("Backbone", choices("model.backbone", model.backbone)),
        field("Width", number("model.width")),
        field("Batch size", number("batch_size")),
        field("Seed", number("seed")),
        field("Device", choices("resources.device", resources.device)),
      ),
    ),
    summary,
  );
  const onclick = () => edit(requestOf(forms.valuesOf(node)));
  node.querySelector(".actions").append(h("button", { type: "button", onclick }, "Edit as a spec"));
  node.oninput = refresh;
  refresh();
  return node;
}
