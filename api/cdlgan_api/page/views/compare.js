// Jobs and studies on one chart. The address lists them, so it can be shared.

import { addressWith, go } from "../address.js";
import { get, unlessMissing } from "../api.js";
import { h, redraw } from "../dom.js";
import { chosenFields, jobTitle } from "../format.js";
import { chosen } from "../parts/chosen.js";
import { cellsOf, comparison, FIRST_CELLS } from "../parts/comparison.js";
import { hasCollapsed } from "../parts/job-table.js";
import { card, empty, heading, notice, table } from "../parts/widgets.js";

const isStudy = (id) => id.startsWith("study");
const pathOf = (id) => `${isStudy(id) ? "studies" : "jobs"}/${id}`;

export function compare({ query, watch, signal }) {
  const ids = [...new Set(query.get("of")?.match(/[\w-]+/g))];
  chosen.replace(ids);
  if (!ids.length) {
    const [jobs, studies] = ["jobs", "studies"].map((name) => h("a", { href: `#/${name}` }, name));
    return h(
      "div.view",
      heading("Compare").node,
      h("div.card", empty("Tick some ", jobs, " or ", studies, " to see them on one chart.")),
    );
  }
  const curves = comparison(signal);
  const [members, remarks, differences] = [h("div.chips"), h("div"), h("div")];
  const gone = new Set();

  async function fetched(id) {
    const item = gone.has(id) ? null : await get(pathOf(id)).catch(unlessMissing);
    if (!item) gone.add(id);
    return item;
  }

  const without = (id) => go(addressWith({ of: ids.filter((other) => other !== id).join() }));
  const member = (id, item) =>
    h(
      "span.chip",
      item ? h("a", { href: `#/${pathOf(id)}` }, item.name ?? id) : `${id} (deleted)`,
      h("button.link.remove", { onclick: () => without(id), "aria-label": `Remove ${id}` }, "×"),
    );

  watch(async () => {
    const items = await Promise.all(ids.map(fetched));
    const jobs = items.filter((item) => item?.kind === "train");
    const studies = items.filter((item) => item?.table);
    redraw(
      members,
      ids.map((id, index) => member(id, items[index])),
    );
    redraw(differences, jobs.length > 1 && card("Where the jobs differ", differenceTable(jobs)));
    const large = studies.filter(({ table }) => table.rows.length > FIRST_CELLS);
    redraw(
      remarks,
      large.map(({ id, name }) =>
        notice(
          "plain",
          `Of ${name ?? id}, the first ${FIRST_CELLS} cells are shown. Its own page has the rest.`,
        ),
      ),
    );
    const ownFields = (job) =>
      chosenFields(job).filter(
        (field) => !jobs.every((other) => chosenFields(other).includes(field)),
      );
    const entries = [
      ...jobs.map((job) => ({
        key: job.id,
        label: `${[jobTitle(job), ...ownFields(job)].join(", ")} (${job.id.slice(4, 10)})${hasCollapsed(job) ? ", collapsed" : ""}`,
        runs: [{ id: job.id, status: job.status, step: job.progress.step, spec: job.spec }],
      })),
      ...studies.flatMap((study) =>
        cellsOf(study, `${study.name ?? study.id}: `).slice(0, FIRST_CELLS),
      ),
    ];
    await curves.show(entries.map((entry, colour) => ({ ...entry, colour })));
  }, 3);

  const clear = h("a.button", { href: chosen.address([]) }, "Clear");
  return h(
    "div.view",
    heading("Compare", clear).node,
    members,
    card("Curves", remarks, curves.node),
    differences,
  );
}

function differenceTable(jobs) {
  const leaves = (value, path) =>
    value?.constructor === Object
      ? Object.entries(value).flatMap(([name, inner]) => leaves(inner, [...path, name]))
      : [[path.join("."), typeof value === "string" ? value : JSON.stringify(value)]];
  const specs = jobs.map(({ spec }) => new Map(leaves(spec, [])));
  const paths = [...new Set(specs.flatMap((spec) => [...spec.keys()]))];
  const differing = paths.filter((path) => new Set(specs.map((spec) => spec.get(path))).size > 1);
  if (!differing.length) return empty("Their specs are the same.");
  const columns = jobs.map(({ id, name }, index) => [
    name ?? id.slice(4, 10),
    (path) => specs[index].get(path) ?? "–",
    "text",
  ]);
  return table([["Field", (path) => path, "name"], ...columns], differing, (path) => path);
}
