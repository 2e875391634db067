// Small pieces that every view uses.

import { addressWith, settings } from "../address.js";
import { h, redraw } from "../dom.js";
import { ago, count } from "../format.js";

export const badge = (status, text = status) => h(`span.badge.${status}`, text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, ...text);
export const empty = (...text) => h("p.empty", ...text);
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);
/** To what a spec's `job` or `fine_tune` names. */
export const parentLink = (id) =>
  id.startsWith("model:")
    ? h("a", { href: `#/${id.replace(":", "s/")}` }, id)
    : jobLink(id, "Training job");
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

/** Each column is `[title, cell of an item, classes]`. On a phone, a long row becomes a block. */
export function table(columns, items, keyOf = (item) => item.id) {
  const row = (item) =>
    h(
      "tr",
      { "data-key": keyOf(item) },
      columns.map(([title, cell, style]) =>
        h("td", { class: style, "data-title": typeof title === "string" && (title || null) }, [
          cell(item),
        ]),
      ),
    );
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  return h(
    "div.sideways",
    h(
      columns.length > 2 ? "table.wide" : "table",
      h("thead", h("tr", titles)),
      h("tbody", items.map(row)),
    ),
  );
}

/** Figures under their names. Pairs with no figure are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

const MOST_CHIPS = 200;

/** Classes, each with its figure in `counts` if there are any. */
export function chips(names, counts) {
  const unlisted = names.length - MOST_CHIPS;
  const chip = (name, label) => h("span.chip", name, counts && [" ", h("b", count(counts[label]))]);
  return h(
    "div.chips",
    names.slice(0, MOST_CHIPS).map(chip),
    unlisted > 0 && `and ${count(unlisted)} more`,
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
export function pager(next) {
  const link = (text, cursor) => h("a.button", { href: addressWith({ cursor }) }, text);
  return h(
    "div.pager",
    settings().has("cursor") && link("First page"),
    next && link("Next page", next),
  );
}
