// One model that is kept by name.

import { get } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, count, figure } from "../format.js";
import { deleteAction } from "../parts/actions.js";
import { describeBasis, qualityScores } from "../parts/curves.js";
import { downloadPath } from "../parts/downloads.js";
import { findings } from "../parts/findings.js";
import { modelUses } from "../parts/model-uses.js";
import * as ui from "../parts/widgets.js";
import { modelBadge } from "./models.js";

export function model(page) {
  const top = ui.heading(page.id);
  const [about, found] = [h("div.stack"), h("div.stack")];
  const uses = modelUses(page, `model:${page.id.toLowerCase()}`);

  page.watch(async () => {
    const model = await get(`models/${page.id}`);
    if (page.signal.aborted) return;
    const isReady = model.status === "ready";
    top.show(model.name, origin(model), isReady && buttons(model, page));
    redraw(
      about,
      isReady
        ? contents(model)
        : ui.notice("plain", "It waits for ", ui.jobLink(model.job, "its check"), "."),
    );
    redraw(found, findings(model));
    if (isReady) uses.showModel(model);
  }, 2);

  return h("div.view", top.node, about, uses.node, found);
}

const origin = (model) => [
  modelBadge(model),
  h("span.id", `model:${model.name}`),
  h("span", `by ${model.owner}, `, ui.time(model.created_at)),
  model.origin && ui.parentLink(model.origin),
];

function buttons(model, { mayChange }) {
  const { name } = model;
  return [
    downloadPath("Download", `${name}.safetensors`, `models/${name}/generator.safetensors`),
    mayChange(model) &&
      deleteAction(`Delete the model ${name}? What was made from it stays.`, `models/${name}`),
  ];
}

function contents(model) {
  const { spec, classes, score_report: report } = model;
  const scores = qualityScores(report?.scores);
  return ui.card(
    "Contents",
    ui.facts([
      ["Size", `${model.resolution} px`],
      ["Colour", model.channels === 1 ? "Grey" : "RGB"],
      ["Backbone", spec.model.backbone],
      ["Step", count(model.step)],
      ["Classes", classes.length > 0 && count(classes.length)],
      ...scores.map(([name, value]) => [name, figure(value)]),
      ["Stored", bytes(model.stored_bytes)],
    ]),
    ui.chips(classes),
    scores.length > 0 && h("p.help", describeBasis(report, spec)),
    !model.origin &&
      h(
        "p.help",
        "It was uploaded, so its scores and its share of copies are only what its author says.",
      ),
    h("p.help.id", `SHA-256 ${model.sha256}`),
  );
}
