// What is typed in a form is kept until it is sent, through other views and a reload.

import { h } from "../dom.js";
import { recall, remember } from "../memory.js";
import { choose } from "./forms.js";

const held = (control) => (control.type === "checkbox" ? control.checked : control.value);

export const setDraft = (name, values) => remember(`draft ${name}`, values);

export function withDraft(name, form) {
  const controls = [...form.elements].filter(({ localName }) => localName !== "button");
  const key = (control) => control.name || control.localName;
  const values = () => Object.fromEntries(controls.map((each) => [key(each), held(each)]));
  const fresh = values();

  function fill(given) {
    for (const control of controls) {
      const value = given[key(control)];
      if (value === undefined || value === held(control)) continue;
      if (control.options) choose(control, value);
      else control[control.type === "checkbox" ? "checked" : "value"] = value;
      // No option may be sent unseen.
      control.closest("details")?.toggleAttribute("open", true);
    }
  }

  function forget() {
    setDraft(name);
    clear.hidden = true;
  }

  const onclick = () => {
    fill(fresh);
    form.dispatchEvent(new Event("input"));
    forget();
  };
  const draft = recall(`draft ${name}`);
  const clear = h("button.link", { type: "button", hidden: !draft, onclick }, "Clear the draft");
  form.querySelector(".actions").append(clear);
  fill(draft ?? {});
  form.addEventListener("input", () => setDraft(name, values()));
  form.addEventListener("sent", forget);
  return form;
}
