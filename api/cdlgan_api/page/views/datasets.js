// Adding a dataset, and the ones there are.

import { get } from "../api.js";
import { h, redraw } from "../dom.js";
import { counted } from "../format.js";
import { picture } from "../parts/picture.js";
import { uploader } from "../parts/uploader.js";
import { badge, heading, pager } from "../parts/widgets.js";

export function datasets({ query, watch, mayWrite }) {
  const list = h("div.stack");
  watch(async () => {
    const { items, next } = await get("datasets", { cursor: query.get("cursor"), limit: 20 });
    const stored = items.filter(({ status }) => status !== "available");
    const builtIn = items.filter(({ status }) => status === "available");
    const offer = ({ name }) => h("a.button", { href: `#/datasets/${name}` }, name);
    redraw(
      list,
      h("div.tiles", stored.map(tile)),
      builtIn.length > 0 &&
        h("div.actions", h("span.help", "Built in, and stored on first use:"), builtIn.map(offer)),
      pager("datasets", query, next),
    );
  }, 3);
  return h("div.view", heading("Datasets").node, mayWrite && uploader, list);
}

function tile({ name, status, sha256, images, resolution }) {
  const isReady = status === "ready";
  return h(
    "a.card.tile",
    { href: `#/datasets/${name}`, "data-key": name },
    h(
      "div.frame",
      isReady ? picture(`datasets/${name}/preview.png`, sha256, "") : badge("running", status),
    ),
    h("strong", name),
    isReady && h("small", `${counted(images, "image")} · ${resolution} px`),
  );
}
