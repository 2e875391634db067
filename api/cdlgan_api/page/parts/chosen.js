// The jobs and studies that are ticked for comparison.

import { h } from "../dom.js";

const NAME = `chosen ${location.pathname}`;
let ids = new Set(JSON.parse(sessionStorage.getItem(NAME)));

export const chosen = {
  onChange() {},
  get size() {
    return ids.size;
  },
  address: (listed = [...ids]) => `#/compare?of=${listed.join(",")}`,
  with: (id) => chosen.address([...new Set([...ids, id])]),
  replace(listed) {
    ids = new Set(listed);
    sessionStorage.setItem(NAME, JSON.stringify([...ids]));
    chosen.onChange();
  },
};

export const compareButton = () =>
  h("button", { onclick: () => (location.hash = chosen.address()) }, "Compare ticked");

/** A table's column of boxes to tick. */
export function choiceColumn(isComparable = () => true) {
  const box = ({ id }) => {
    const onchange = ({ target }) =>
      chosen.replace(target.checked ? [...ids, id] : [...ids].filter((other) => other !== id));
    return h("input", {
      type: "checkbox",
      checked: ids.has(id),
      "aria-label": `Compare ${id}`,
      onchange,
    });
  };
  return [h("span.unseen", "Compare"), (item) => isComparable(item) && box(item), "tick"];
}
