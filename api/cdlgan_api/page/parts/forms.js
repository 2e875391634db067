// Forms whose controls are named as the API names its fields, so that errors land beside them.

import { Problem } from "../api.js";
import { h, redraw } from "../dom.js";
import { perform } from "./actions.js";
import { READERS } from "./typed.js";

export const TYPING_PAUSE_MS = 250;
let fieldCount = 0;

export const text = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });
export const number = (name, placeholder) =>
  text(name, { inputmode: "decimal", "data-holds": "number", placeholder });
/** The keyboard for `number` may have no minus sign. */
export const signedNumber = (name) => text(name, { "data-holds": "number" });
export const wholeNumbers = (name) => text(name, { "data-holds": "wholeNumbers" });
/** Typed in minutes, days or gigabytes, and sent in seconds or bytes. */
export const amount = (name, unit, attributes) =>
  text(name, { inputmode: "decimal", "data-holds": unit, ...attributes });
export const words = (name, attributes) => text(name, { "data-holds": "words", ...attributes });
export const checkbox = (name) => h("input", { name, type: "checkbox" });
export const file = (name, accept) => h("input", { name, accept, type: "file" });

/** An error to show beside the control `field`. */
export const problemWith = (field, message) =>
  new Problem(422, { detail: message, errors: [{ field, message }] });

export function chosenFile({ name, files }) {
  if (!files[0]) throw problemWith(name, "Choose a file.");
  return files[0];
}

/** A choice is a value, or `[value, text]`. */
export function options(choices) {
  return choices.map((choice) => {
    const [value, label = value] = [choice].flat();
    return h("option", { value, "data-key": value }, label);
  });
}

/** A choice that is not on offer stays, and is marked: another is never taken in its place. */
export function choose(select, value) {
  if (![...select.options].some((option) => option.value === value))
    select.append(...options([[value, `${value} (not available)`]]));
  select.value = value;
}

/** Gives a list new choices, and keeps the one that was made. */
export function offer(select, choices, value = select.value) {
  redraw(select, options(choices));
  if (value) choose(select, value);
  return select;
}

export const select = (name, choices, value) => offer(h("select", { name }), choices, value);

/** The names in a field's schema, with the package of each plug-in. */
export function choices(name, schema, ...more) {
  const plugins = new Map(Object.entries(schema["x-plugins"] ?? {}));
  const labelled = (each) => (plugins.has(each) ? [each, `${each} (${plugins.get(each)})`] : each);
  const names = schema.enum ?? schema.examples;
  return select(name, [["", "Default"], ...names.map(labelled), ...more]);
}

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
  const [values, errors] = [{}, []];
  for (const control of form.elements) {
    const typed = control.type === "checkbox" ? control.checked : control.value.trim();
    if (!control.name || !typed || control.closest("[hidden]")) continue;
    const path = control.name.split(".");
    const last = path.pop();
    try {
      const value = READERS[control.dataset.holds]?.(typed) ?? typed;
      path.reduce((inner, name) => (inner[name] ??= {}), values)[last] = value;
    } catch ({ message }) {
      errors.push({ field: control.name, message });
    }
  }
  if (errors.length) throw new Problem(422, { detail: errors[0].message, errors });
  return values;
}

/** `submit` gets the values, and the `{ask, go}` of an action. If it ends well, `sent` is fired. */
export function form(buttonText, submit, ...content) {
  const button = h("button.primary", { type: "submit" }, buttonText);

  async function send(turn) {
    showErrors(node, null);
    await submit(valuesOf(node), turn);
    node.dispatchEvent(new Event("sent"));
  }

  function onProblem(problem) {
    showErrors(node, problem);
    node.querySelector("[aria-invalid]")?.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    perform(button, send, onProblem);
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
  return form(buttonText, (_, turn) => submit(editor.value, turn), field("Spec", editor, help));
}
