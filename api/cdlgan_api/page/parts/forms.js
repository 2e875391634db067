// Forms whose controls are named as the API names its fields, so that errors land beside them.

import { h } from "../dom.js";

let fieldCount = 0;

export const text = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });
export const number = (name, placeholder) => text(name, { inputmode: "decimal", placeholder });
/** Typed in minutes, and sent in seconds. */
export const minutes = (name) => text(name, { inputmode: "decimal", "data-scale": 60 });
export const checkbox = (name) => h("input", { name, type: "checkbox" });

/** A choice is a value, or `[value, text]`. */
export function options(choices, selected) {
  return choices.map((choice) => {
    const [value, label = value] = [choice].flat();
    return h("option", { value, selected: value === selected }, label);
  });
}

export const select = (name, choices, selected) =>
  h("select", { name }, options(choices, selected));

export function field(label, control, help) {
  const id = (control.id ||= `field-${++fieldCount}`);
  control.setAttribute("aria-describedby", `${id}-error ${id}-help`);
  return h(
    `div.field.${control.type === "checkbox" ? "ticked" : control.localName}`,
    h("label", { for: id }, label),
    control,
    h("p.error", { id: `${id}-error` }),
    h("p.help", { id: `${id}-help` }, help),
  );
}

/** What was filled in, with `model.width` as `{model: {width}}`. The API has the defaults. */
export function valuesOf(form) {
  const values = {};
  for (const control of form.elements) {
    const value = control.type === "checkbox" ? control.checked : control.value.trim();
    if (!control.name || !value || control.closest("[hidden]")) continue;
    const path = control.name.split(".");
    const last = path.pop();
    const isNumber = control.inputMode === "decimal" && /^\d*\.?\d+$/.test(value);
    path.reduce((inner, name) => (inner[name] ??= {}), values)[last] = isNumber
      ? value * (control.dataset.scale ?? 1)
      : value;
  }
  return values;
}

export function form(buttonText, submit, ...content) {
  const button = h("button.primary", { type: "submit" }, buttonText);

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    showErrors(node, null);
    try {
      await submit(valuesOf(node));
    } catch (problem) {
      showErrors(node, problem);
      node.querySelector("[aria-invalid]")?.focus();
    } finally {
      button.ariaBusy = null;
    }
  }

  const node = h(
    "form",
    { onsubmit, novalidate: true },
    content,
    h("p.error", { role: "alert" }),
    h("div.actions", button),
  );
  return node;
}

/** In place of those shown before. */
export function showErrors(form, problem) {
  for (const line of form.querySelectorAll(".error")) line.replaceChildren();
  for (const control of form.elements) control.ariaInvalid = null;
  if (!problem) return;
  const general = form.querySelector("[role=alert]");
  const errors = problem.errors?.length
    ? problem.errors
    : [{ field: "", message: problem.message }];
  const named = [...form.elements].filter(
    (control) => control.name && !control.closest("[hidden]"),
  );
  for (const { field, message } of errors) {
    const control = named.find(({ name }) => `${field}.`.startsWith(`${name}.`));
    if (control) {
      control.ariaInvalid = "true";
      control.closest("details")?.toggleAttribute("open", true);
      control.parentNode.querySelector(".error").append(`${message} `);
    } else general.append(field ? `${field}: ${message} ` : `${message} `);
  }
}

/** A whole spec as JSON or YAML. `submit` gets the text. */
export function specForm(buttonText, submit, initial) {
  const editor = h("textarea", { rows: 16, spellcheck: "false" }, initial);
  const help = [
    "JSON or YAML. The ",
    h("a", { href: "docs" }, "API reference"),
    " has every field.",
  ];
  return form(buttonText, () => submit(editor.value), field("Spec", editor, help));
}
