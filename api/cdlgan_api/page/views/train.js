// The short form that starts a training job, and the whole spec behind it.

import { get, getAll, getDescription, post } from "../api.js";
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
      `Inception downloads its weights once.${hasGpu ? "" : " With no GPU, it scores 500 samples at the end."}`,
    ),
  ];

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
        importing: "The job waits for its import.",
        available: "Stored on first use.",
      }[status],
    );
  }

  /** What is left empty shows the value that the recipe gives it. */
  function showRecipe() {
    const name = node.elements.recipe.value || (dataset.value === NUMBERS ? "toy" : "default");
    const { steps, batch_size, method, model } = TrainSpec.properties.recipe["x-values"][name];
    const usual = {
      recipe: name,
      steps,
      batch_size,
      method,
      "model.backbone": model.backbone,
      "resources.device": "auto",
    };
    for (const [path, value] of Object.entries(usual)) {
      const control = node.elements[path];
      if (control.options) control.options[0].text = `${value} (default)`;
      else control.placeholder = value ?? "Default";
    }
  }

  function specOf(values) {
    const { steps, evaluation } = values;
    const every = (parts, usual) =>
      steps >= 1 ? Math.min(Math.ceil(steps / parts), usual) : usual;
    const scorings = {
      inception: hasGpu ? { required: false } : { required: false, samples: 500, every: null },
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
    (values) => start(specOf(values)),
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
  const onclick = () => edit(specOf(valuesOf(node)));
  node.querySelector(".actions").append(h("button", { type: "button", onclick }, "Edit as a spec"));
  dataset.onchange = fitToDataset;
  node.onchange = showRecipe;
  fitToDataset();
  showRecipe();
  return node;
}
