// The jobs and studies that are ticked for comparison.

import { h } from "../dom.js";
import { recall, remember } from "../memory.js";

const ids = () => recall("chosen") ?? [];

export const chosen = {
  onChange() {},
  get size() {
    return ids().length;
  },
  address: (listed = ids()) => `#/compare?of=${listed.join(",")}`,
  with: (id) => chosen.address([...new Set([...ids(), id])]),
  replace(listed) {
    remember("chosen", [...new Set(listed)]);
    chosen.onChange();
  },
};

export const compareButton = () =>
  h("button", { onclick: () => (location.hash = chosen.address()) }, "Compare ticked");

/** A table's column of boxes to tick. */
export function choiceColumn(isComparable = () => true) {
  const box = ({ id }) => {
    const onchange = ({ target }) =>
      chosen.replace(target.checked ? [...ids(), id] : ids().filter((other) => other !== id));
    return h("input", {
      type: "checkbox",
      checked: ids().includes(id),
      "aria-label": `Compare ${id}`,
      onchange,
    });
  };
  return [h("span.unseen", "Compare"), (item) => isComparable(item) && box(item), "tick"];
}
