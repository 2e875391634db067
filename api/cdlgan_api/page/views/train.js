// The short form that starts a training job, and the whole spec behind it.

import { fitted, get, getAll, getDescription, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted } from "../format.js";
import { checkbox, field, form, number, select, specForm, valuesOf } from "../parts/forms.js";
import { go, heading } from "../parts/widgets.js";

const NUMBERS = "gaussian-1d";
const SCORINGS = [
  ["inception", "FID, by Inception"],
  ["classifier", "Distance, by a quick classifier"],
  ["none", "No score"],
];
const WITH_DEFAULTS = [
  ...["recipe", "method", "steps", "batch_size"],
  ...["model.backbone", "model.width", "resources.device"],
];
// The curves and the slider get about this many points, however short the run.
const [SCORES_IN_A_RUN, GRIDS_IN_A_RUN] = [10, 25];

const start = async (spec) => go(`/jobs/${(await post("jobs", spec)).id}`);

export function train({ query, watch }) {
  const holder = h("section.card");
  const edit = (spec) => {
    holder.replaceChildren(specForm("Start", start, JSON.stringify(spec, null, 2)));
    holder.querySelector("textarea").focus();
  };

  watch(async () => {
    if (holder.firstChild) return;
    if (query.has("like"))
      return edit((await get(`jobs/${encodeURIComponent(query.get("like"))}`)).spec);
    const [datasets, workers, { components }] = await Promise.all([
      getAll("datasets"),
      getAll("workers"),
      getDescription(),
    ]);
    const hasGpu = workers.some(({ gpus }) => gpus.length);
    holder.append(shortForm(datasets, query.get("dataset"), hasGpu, components.schemas, edit));
  }, 30);

  return h("div.view.medium", heading("Train a model").node, holder);
}

function shortForm(datasets, wanted, hasGpu, schemas, edit) {
  const { TrainSpec, ModelSpec, Resources } = schemas;
  const choices = (name, { enum: values }) => select(name, [["", "Default"], ...values]);
  const label = ({ name, status }) => [name, status === "available" ? `${name} (built in)` : name];
  const dataset = select("dataset", datasets.map(label), wanted);
  const scoring = select("evaluation.extractor", SCORINGS);
  const byClass = field(
    "Learn each class",
    checkbox("model.conditional"),
    "Clearer pictures, and samples by class name.",
  );
  const [about, scoringField] = [
    h("span"),
    field(
      "Score",
      scoring,
      `Inception downloads its weights once.${hasGpu ? "" : " With no GPU, it scores a few samples at the end."}`,
    ),
  ];
  let lastTurn = 0;

  function fitToDataset() {
    const { name, status, images, resolution, classes } = datasets.find(
      ({ name }) => name === dataset.value,
    );
    // Built-in pictures all have classes. Those of an import are not known until it is over.
    const hasClasses = name !== NUMBERS && (status === "available" || classes.length > 1);
    byClass.hidden = !hasClasses;
    scoringField.hidden = name === NUMBERS;
    scoring.value = hasClasses && !hasGpu ? "classifier" : "inception";
    const size = `${counted(images, "image")} at ${resolution} px, ${counted(classes.length, "class", "classes")}.`;
    redraw(
      about,
      {
        ready: size,
        importing: "The job waits for its import. Start it after that, and the model is sized to fit.",
        available: "Stored on first use.",
      }[status],
    );
  }

  /** What is left empty shows the value that it will get. */
  async function showDefaults() {
    const turn = ++lastTurn;
    // A wrong value is told when the form is sent.
    const fit = await fitted(specOf(valuesOf(node))).catch(() => null);
    if (!fit || turn !== lastTurn) return;
    for (const path of WITH_DEFAULTS) {
      const control = node.elements[path];
      const usual = !control.value && path.split(".").reduce((at, name) => at[name], fit.resolved);
      if (control.options) control.options[0].text = usual ? `${usual} (default)` : "Default";
      else control.placeholder = usual || "Default";
    }
  }

  function specOf(values) {
    const { steps, evaluation } = values;
    const every = (parts, usual) =>
      steps >= 1 ? Math.min(Math.ceil(steps / parts), usual) : usual;
    const scorings = {
      inception: { required: false },
      classifier: { required: false, samples: 2000, every: every(SCORES_IN_A_RUN, 500) },
    };
    const spec = {
      kind: "train",
      ...values,
      grid_every: every(GRIDS_IN_A_RUN, TrainSpec.properties.grid_every.default),
    };
    if (evaluation)
      spec.evaluation =
        evaluation.extractor === "none"
          ? null
          : { ...evaluation, ...scorings[evaluation.extractor] };
    return spec;
  }

  const node = form(
    "Start training",
    async (values) => start((await fitted(specOf(values))).spec),
    h(
      "div.fields.pairs",
      field("Dataset", dataset, about),
      field(
        "Steps",
        number("steps", "Default"),
        "Updates of the generator. More can be added later.",
      ),
      field(
        "Method",
        choices("method", TrainSpec.properties.method),
        TrainSpec.properties.method.description,
      ),
      scoringField,
    ),
    byClass,
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.fields",
        field("Recipe", choices("recipe", TrainSpec.properties.recipe)),
        field("Backbone", choices("model.backbone", ModelSpec.properties.backbone)),
        field("Width", number("model.width", "Default")),
        field("Batch size", number("batch_size", "Default")),
        field("Seed", number("seed", "0")),
        field("Device", choices("resources.device", Resources.properties.device)),
      ),
    ),
  );
  async function onclick() {
    const spec = specOf(valuesOf(node));
    edit((await fitted(spec).catch(() => ({ spec }))).spec);
  }
  node.querySelector(".actions").append(h("button", { type: "button", onclick }, "Edit as a spec"));
  dataset.onchange = fitToDataset;
  node.onchange = showDefaults;
  fitToDataset();
  showDefaults();
  return node;
}
