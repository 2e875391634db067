// The short form that starts a training job, and the whole spec behind it.

import { changeSettings, go } from "../address.js";
import { dryRun, get, getAll, getDescription, post } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted, duration } from "../format.js";
import { setDraft, withDraft } from "../parts/drafts.js";
import * as forms from "../parts/forms.js";
import { heading, notice } from "../parts/widgets.js";

const { choices, field, number, select } = forms;
const NO_SCORE = "none";
const RATE_DIVISOR = 4;

const start = async (request, { go }) => go(`/jobs/${(await post("jobs", request)).id}`);
const written = (request) => JSON.stringify(request, null, 2);

export function train({ query, watch }) {
  const holder = h("section.card");
  const edit = (draft, request) =>
    holder.append(withDraft(draft, forms.specForm("Start", start, written(request))));
  let short;

  async function copy(id, isLowered) {
    const { request, spec } = await get(`jobs/${encodeURIComponent(id)}`);
    if (isLowered && spec.optimizer) {
      const [g_lr, d_lr] = [spec.optimizer.g_lr, spec.optimizer.d_lr].map(
        (rate) => rate / RATE_DIVISOR,
      );
      request.optimizer = { ...request.optimizer, g_lr, d_lr };
      holder.append(notice("plain", `Both learning rates are divided by ${RATE_DIVISOR}.`));
    }
    // The copy has spent none of its time, and is not called the same.
    edit(`${query}`, { ...request, spent_seconds: undefined, name: undefined });
  }

  watch(async () => {
    if (short) return short.show(await getAll("datasets"));
    if (holder.firstChild) return;
    if (query.has("like")) return copy(query.get("like"), query.has("rates"));
    if (query.has("as")) return edit("spec", { kind: "train", dataset: "digits" });
    const [datasets, { components }] = await Promise.all([getAll("datasets"), getDescription()]);
    short = shortForm(datasets, query.get("dataset"), parentIn(query), components.schemas);
    holder.append(short.node);
  }, 2);

  const title = query.has("fine_tune") ? `Fine-tune ${query.get("fine_tune")}` : "Train a model";
  return h("div.view.medium", heading(title).node, holder);
}

/** The fields that name a model to start from, if the address has one. */
function parentIn(query) {
  if (!query.has("fine_tune")) return {};
  const checkpoint = query.get("checkpoint") ?? undefined;
  return {
    fine_tune: query.get("fine_tune"),
    fine_tune_checkpoint: Number(checkpoint) || checkpoint,
  };
}

function requestOf(values, parent) {
  const request = { kind: "train", ...parent, ...values };
  return values.evaluation?.extractor === NO_SCORE ? { ...request, evaluation: null } : request;
}

function describeDataset({ status, images, resolution, classes }) {
  if (status === "available") return "Stored on first use.";
  if (status === "importing")
    return "The job waits for its import, and the sizes are settled then.";
  return `${counted(images, "image")} at ${resolution} px, ${counted(classes.length, "class", "classes")}.`;
}

function describeSpec({ method, model, steps, max_seconds, evaluation, fine_tune }) {
  const width = model.width ? ` of width ${model.width}` : "";
  const limits = [steps && counted(steps, "step"), max_seconds && duration(max_seconds)];
  const scoring = evaluation
    ? `scored by ${evaluation.extractor} on ${counted(evaluation.samples, "sample")}`
    : "not scored";
  const start = fine_tune
    ? ` It starts from the layers of ${fine_tune} that fit, and ${model.conditional ? "learns each class" : "ignores classes"}.`
    : "";
  return `This trains ${method}, ${model.backbone}${width}, for ${limits.filter(Boolean).join(" or ")}, ${scoring}.${start}`;
}

function shortForm(datasets, wanted, parent, schemas) {
  const [spec, model, resources, evaluation] = [
    "TrainSpec",
    "ModelSpec",
    "Resources",
    "Evaluation",
  ].map((name) => schemas[name].properties);
  const label = ({ name, status }) => [name, status === "available" ? `${name} (built in)` : name];
  const dataset = select("dataset", datasets.map(label), wanted);
  const byClass = field(
    "Learn each class",
    forms.checkbox("model.conditional"),
    "Clearer pictures, and samples by class name.",
  );
  const [about, summary] = [h("span"), h("p.help", { role: "status" })];
  let [latest, timer, described] = [];

  /** What is left empty shows the value that the service would give it. */
  async function showDryRun() {
    const ask = async () => dryRun(requestOf(forms.valuesOf(node), parent));
    const asked = (latest = ask());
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

  const chosen = () => datasets.find(({ name }) => name === dataset.value);

  function refresh() {
    described = JSON.stringify(chosen());
    byClass.hidden = chosen()?.status === "ready" && chosen().classes.length < 2;
    redraw(about, chosen() && describeDataset(chosen()));
    latest = clearTimeout(timer);
    timer = setTimeout(showDryRun, forms.TYPING_PAUSE_MS);
  }

  function show(given) {
    datasets = given;
    forms.offer(dataset, datasets.map(label));
    if (JSON.stringify(chosen()) !== described) refresh();
  }

  const node = forms.form(
    "Start training",
    (values, turn) => start(requestOf(values, parent), turn),
    h(
      "div.fields.pairs",
      field("Dataset", dataset, about),
      field("Method", choices("method", spec.method), spec.method.description),
      field("Steps", number("steps"), "Updates of the generator. More can be added later."),
      field(
        "Time limit in minutes",
        forms.amount("max_seconds", "minutes"),
        "With steps too, whichever comes first.",
      ),
      field(
        "Score",
        choices("evaluation.extractor", evaluation.extractor, [NO_SCORE, "No score"]),
        "The network that compares samples with the data.",
      ),
      field("Name", forms.text("name"), "To find it by. It can be changed later."),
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
        field("Priority", number("priority")),
        field("Tags", forms.words("tags"), "Apart by commas."),
        field("Device", choices("resources.device", resources.device)),
      ),
    ),
    summary,
  );
  function onclick() {
    try {
      setDraft("spec", { textarea: written(requestOf(forms.valuesOf(node), parent)) });
      go("/new/jobs?as=spec");
    } catch (problem) {
      forms.showErrors(node, problem);
    }
  }
  node.querySelector(".actions").append(h("button", { type: "button", onclick }, "Edit as a spec"));
  withDraft(parent.fine_tune ?? "train", node);
  // A link that names a dataset outranks the draft.
  if (wanted) forms.choose(dataset, wanted);
  node.oninput = () => {
    changeSettings({ dataset: dataset.value });
    refresh();
  };
  refresh();
  return { node, show };
}
