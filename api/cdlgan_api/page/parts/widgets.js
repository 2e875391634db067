// Small pieces that every view uses.

import { remove } from "../api.js";
import { h, redraw } from "../dom.js";
import { ago } from "../format.js";

export const go = (address) => void (location.hash = address);
export const badge = (status, text = status) => h(`span.badge.${status}`, text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, ...text);
export const empty = (...text) => h("p.empty", ...text);
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);
export const time = (at) => at && h("time", { title: new Date(at).toLocaleString() }, ago(at));
export const card = (title, ...content) =>
  h("section.card", { "aria-label": title }, h("h2", title), ...content);

/** A view's title, with a line under it and buttons beside it. */
export function heading(title, ...buttons) {
  const [name, line, actions] = [h("h1", { tabindex: -1 }), h("p.line"), h("div.actions")];
  const show = (title, details, buttons) => {
    document.title = `${title} – cdlgan`;
    redraw(name, title);
    redraw(line, details);
    redraw(actions, buttons);
  };
  show(title, null, buttons);
  return { node: h("div.heading", h("div", name, line), actions), show };
}

/** Each column is `[title, cell of an item, classes]`. Those of the class `minor` go on a phone. */
export function table(columns, items, keyOf = (item) => item.id) {
  const row = (item) =>
    h(
      "tr",
      { "data-key": keyOf(item) },
      columns.map(([, cell, style]) => h("td", { class: style }, [cell(item)])),
    );
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  return h("div.sideways", h("table", h("thead", h("tr", titles)), h("tbody", items.map(row))));
}

/** Figures under their names. Pairs with no figure are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function bar(done, total, label, tone = "running") {
  return h(`progress.${tone}`, {
    value: total ? done : null,
    max: total || 1,
    "aria-label": label,
  });
}

/** Links along a list that is paged by a cursor in the address. */
export function pager(section, query, next) {
  const at = (cursor) => {
    const changed = new URLSearchParams(query);
    if (cursor) changed.set("cursor", cursor);
    else changed.delete("cursor");
    return `#/${section}?${changed}`;
  };
  return h(
    "div.pager",
    query.has("cursor") && h("a.button", { href: at(null) }, "First page"),
    next && h("a.button", { href: at(next) }, "Next page"),
  );
}

export function toast(message) {
  const dismiss = h("button.link", { onclick: () => node.remove() }, "Dismiss");
  const node = h("div.toast", h("span", message), dismiss);
  document.getElementById("toasts").replaceChildren(node);
}

/** A button that is busy until `run` ends, and tells why if that fails. */
export function action(text, run, attributes = {}) {
  async function onclick({ currentTarget: button }) {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await run();
    } catch (error) {
      toast(error.message);
    } finally {
      button.ariaBusy = null;
    }
  }
  return h("button", { type: "button", onclick, ...attributes }, text);
}

function ask(text, question) {
  return new Promise((resolve) => {
    const onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const answer = (value) => () => dialog.close(value);
    const dialog = h(
      "dialog",
      { onclose, "aria-label": text },
      h("p", question),
      h(
        "div.actions",
        h("button", { onclick: answer("no") }, "Keep it"),
        h("button.primary.danger", { onclick: answer("yes") }, `Yes, ${text.toLowerCase()}`),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** An action that cannot be undone, and so asks first. */
export const finalAction = (text, question, run) =>
  action(text, async () => (await ask(text, question)) && run(), { class: "danger" });

// How the service ends a refusal that `force` overrides.
const FORCE_OFFERED = /[^.]*\?force=true.*/;

/** Deletes `path`, and goes to its list. If unfinished jobs need it, it asks once more. */
export function deleteAction(question, path) {
  return finalAction("Delete", question, async () => {
    try {
      await remove(path);
    } catch (problem) {
      if (problem.status !== 409 || !FORCE_OFFERED.test(problem.message)) throw problem;
      const why = problem.message.replace(FORCE_OFFERED, "");
      if (!(await ask("Delete it anyway", `${why} If you delete it, they fail.`))) return;
      await remove(`${path}?force=true`);
    }
    go(`/${path.split("/")[0]}`);
  });
}
