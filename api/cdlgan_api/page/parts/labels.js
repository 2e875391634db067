// A job's name, tags and notes, which can be changed at any time.

import { patch } from "../api.js";
import { h } from "../dom.js";
import { withDraft } from "./drafts.js";
import { field, form, text, words } from "./forms.js";

export function labels(id, onChange) {
  const title = h("summary", "Name, tags and notes");
  const node = h("details.card", { hidden: true });
  let shown;

  function editor({ name, tags, notes }) {
    const controls = [
      text("name", { value: name }),
      words("tags", { value: tags.join(", ") }),
      h("textarea", { name: "notes", rows: 3 }, notes),
    ];
    // Only what was edited is sent, so that a change made elsewhere to the rest stays.
    async function save(values) {
      const edited = controls.filter(({ value, defaultValue }) => value !== defaultValue);
      await patch(
        `jobs/${id}`,
        Object.fromEntries(edited.map(({ name }) => [name, values[name] ?? null])),
      );
      node.open = false;
      onChange();
    }
    return form(
      "Save",
      save,
      h(
        "div.fields.pairs",
        field("Name", controls[0]),
        field("Tags", controls[1], "Apart by commas."),
      ),
      field("Notes", controls[2]),
    );
  }

  function show(job) {
    const held = JSON.stringify([job.name, job.tags, job.notes]);
    if (held === shown || node.open) return;
    shown = held;
    node.hidden = false;
    node.replaceChildren(title, editor(job));
    withDraft(id, node.lastChild);
  }

  return { node, show };
}
