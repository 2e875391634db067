// The form that scores a model or a dataset against a dataset.

import { getAll, getDescription } from "../api.js";
import { h } from "../dom.js";
import { choices, field, form, number, offer, select } from "./forms.js";

const MEASURES = [
  ["", "Quality"],
  ["copies", "Copies"],
];

/** `submit` gets the request, less what is scored. `unchosen` names the empty reference. */
export function scoring(page, title, unchosen, submit) {
  const reference = select("reference", []);
  const node = h("details", { ontoggle: () => refresh() }, h("summary", title));
  const send = ({ metrics, ...values }, turn) =>
    submit({ kind: "evaluate", ...values, metrics: metrics && [metrics] }, turn);

  function layOut({ properties }) {
    const extractor = field("Extractor", choices("extractor", properties.extractor));
    const measure = select("metrics", MEASURES);
    measure.onchange = () => (extractor.hidden = Boolean(measure.value));
    const fields = [field("Against", reference), field("Measure", measure), extractor];
    node.append(
      form(
        "Score it",
        send,
        h("div.fields", fields, field("Samples", number("samples", "Default"))),
      ),
    );
  }

  const refresh = page.watch(async () => {
    if (!node.open) return;
    const names = (await getAll("datasets")).map(({ name }) => name);
    offer(reference, [["", unchosen], ...names]);
    if (!reference.form) layOut((await getDescription()).components.schemas.EvaluateSpec);
  }, 3);
  return node;
}
