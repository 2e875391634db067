// Adding a model, and the ones that are kept.

import { checkUpload, get, upload, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, count } from "../format.js";
import { keepingTheTab } from "../parts/actions.js";
import { chosenFile, field, file, form, text } from "../parts/forms.js";
import { scoreCell } from "../parts/job-table.js";
import * as ui from "../parts/widgets.js";

export const modelBadge = ({ status }) =>
  ui.badge(status === "ready" ? "succeeded" : "running", status);

const COLUMNS = [
  ["Model", ({ name }) => h("a", { href: `#/models/${name}` }, name), "name"],
  ["Status", modelBadge],
  ["Samples", ({ resolution }) => resolution && `${resolution} px`, "number"],
  ["Classes", ({ classes }) => classes.length > 0 && count(classes.length), "number"],
  ["Score", ({ score_report: report, spec }) => scoreCell(report?.scores, report, spec), "number"],
  ["Size", ({ stored_bytes }) => stored_bytes > 0 && bytes(stored_bytes), "number"],
  ["Added", ({ created_at, owner }) => [ui.time(created_at), h("small", `by ${owner}`)]],
];

export function models({ query, watch, mayWrite }) {
  const list = h("div.stack");
  watch(async () => {
    const { items, next } = await get("models", { cursor: query.get("cursor"), limit: 50 });
    redraw(
      list,
      h(
        "div.card.flush",
        items.length
          ? ui.table(COLUMNS, items, ({ name }) => name)
          : ui.empty("No models yet. A training job's page can keep its model by name."),
      ),
      ui.pager(next),
    );
  }, 3);
  return h("div.view", ui.heading("Models").node, mayWrite && adding(), list);
}

function adding() {
  const [chosen, progress] = [file("body", ".safetensors,.zip,.tar"), h("div.sending")];

  async function send({ name }, { go }) {
    const [path, body] = [withQuery("models", { name }), chosenFile(chosen)];
    const onProgress = (sent) =>
      redraw(
        progress,
        ui.bar(sent, body.size, "Upload"),
        h("small", sent < body.size ? `${bytes(sent)} of ${bytes(body.size)}` : "Checking it…"),
      );
    await checkUpload(path);
    const model = await keepingTheTab(() => upload(path, body, onProgress)).finally(() =>
      redraw(progress),
    );
    go(`/models/${model.name}`);
  }

  const fields = h(
    "div.fields.pairs",
    field("File", chosen, "An export's generator.safetensors, or a zip or tar that holds it."),
    field("Name", text("name"), "Letters, digits, dots, dashes and underscores."),
  );
  return ui.card("Add a model", form("Upload", send, fields, progress));
}
