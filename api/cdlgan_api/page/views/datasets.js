// Adding a dataset, and the ones there are.

import { get, remove } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, counted } from "../format.js";
import { action } from "../parts/actions.js";
import { picture } from "../parts/picture.js";
import { uploader } from "../parts/uploader.js";
import { badge, heading, jobLink, notice, pager, time } from "../parts/widgets.js";

export function datasets({ query, watch, mayWrite, mayChange }) {
  const list = h("div.stack");
  const failure = (job) =>
    notice(
      "error",
      { "data-key": job.id },
      h(
        "strong",
        jobLink(job.id, `The import of ${job.spec.name}`),
        " failed ",
        time(job.finished_at),
        ". ",
      ),
      `${job.error} `,
      mayChange(job) &&
        action("Delete its record", () => remove(`jobs/${job.id}`).then(refresh), {
          class: "link",
        }),
    );
  const refresh = watch(async () => {
    const { items, next } = await get("datasets", { cursor: query.get("cursor"), limit: 20 });
    // Asked second, so that an import which fails between the two is not missed.
    const imports = (await get("jobs", { kind: "import", limit: 20 })).items;
    const newest = [...Map.groupBy(imports, ({ spec }) => spec.name).values()].map(([job]) => job);
    const stored = items.filter(({ status }) => status !== "available");
    const builtIn = items.filter(({ status }) => status === "available");
    const offer = ({ name }) => h("a.button", { href: `#/datasets/${name}` }, name);
    redraw(
      list,
      newest.filter(({ status }) => status === "failed").map(failure),
      h("div.tiles", { "data-key": "tiles" }, stored.map(tile)),
      builtIn.length > 0 &&
        h("div.actions", h("span.help", "Built in, and stored on first use:"), builtIn.map(offer)),
      pager(next),
    );
  }, 3);
  return h("div.view", heading("Datasets").node, mayWrite && uploader, list);
}

function tile({ name, status, sha256, images, resolution, stored_bytes }) {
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
    isReady && h("small", bytes(stored_bytes)),
  );
}
