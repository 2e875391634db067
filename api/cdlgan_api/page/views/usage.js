// What each owner uses and may use, and making room.

import { changeSettings, settings } from "../address.js";
import { getAll, patch, post, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, count, counted, figure } from "../format.js";
import { toast } from "../parts/actions.js";
import { amount, field, form, number, offer, select, signedNumber, text } from "../parts/forms.js";
import { someOf } from "../parts/job-table.js";
import { card, empty, heading, table } from "../parts/widgets.js";

const capped = (used, cap, format) => [
  format(used),
  cap != null && h("small", `of ${format(cap)}`),
];
const COLUMNS = [
  [
    "Owner",
    ({ owner }) => h("a", { href: `#/jobs?${new URLSearchParams({ owner })}` }, owner),
    "name",
  ],
  ["Device-hours", (use) => figure(use.device_hours, 3), "number"],
  ["Lately", (use) => figure(use.recent_device_hours, 3), "number"],
  ["Devices now", (use) => capped(use.devices, use.max_devices, count), "number"],
  ["Jobs", (use) => bytes(use.job_bytes), "number"],
  ["Datasets", (use) => bytes(use.dataset_bytes), "number"],
  ["Models", (use) => bytes(use.model_bytes), "number"],
  ["Stored", (use) => capped(use.stored_bytes, use.max_bytes, bytes), "number"],
  ["Highest priority", (use) => use.max_priority ?? "any", "number"],
];

export function usage({ watch, mayWrite, isAdmin }) {
  const list = h("div.card.flush");
  const refresh = watch(async () => {
    const [uses, keys] = await Promise.all([getAll("usage"), isAdmin && getAll("keys")]);
    redraw(
      list,
      uses.length ? table(COLUMNS, uses, ({ owner }) => owner) : empty("Nothing is used yet."),
    );
    if (isAdmin) caps.show(uses, keys);
  }, 3);
  const caps = isAdmin && capsForm(refresh);
  return h(
    "div.view",
    heading("Usage").node,
    list,
    h(
      "p.help",
      "At equal priority, the next free slot goes to the owner who has used the least lately.",
    ),
    h(
      "div.columns",
      mayWrite && card("Make room", pruneForm(isAdmin, refresh)),
      isAdmin && card("Caps", caps.node),
    ),
  );
}

function capsForm(onChange) {
  const key = select("key", []);
  const caps = [
    signedNumber("max_priority"),
    number("max_devices"),
    amount("max_bytes", "gigabytes"),
  ];
  let uses;

  function fill() {
    const use = uses.find(({ owner }) => owner === key.value);
    for (const control of caps) {
      const cap = use?.[control.name];
      control.value = cap == null ? "" : cap / (control.name === "max_bytes" ? 1e9 : 1);
    }
  }

  async function save(values) {
    const given = Object.fromEntries(caps.map(({ name }) => [name, values[name] ?? null]));
    await patch(`keys/${encodeURIComponent(values.key)}`, given);
    toast(`The caps of ${values.key} are saved.`);
    onChange();
  }

  function show(given, keys) {
    const isFirst = !uses;
    uses = given;
    const names = new Set([...keys.map(({ name }) => name), ...uses.map(({ owner }) => owner)]);
    offer(key, [...names].sort(), isFirst ? settings().get("key") : key.value);
    node.hidden = !names.size;
    if (isFirst) fill();
  }

  key.onchange = () => {
    changeSettings({ key: key.value });
    fill();
  };
  const titles = ["Highest priority", "Devices at once", "Stored GB"];
  const node = form(
    "Save the caps",
    save,
    h(
      "div.fields",
      field("Key", key),
      caps.map((control, index) => field(titles[index], control)),
    ),
    h("p.help", "An empty field is no cap. A cap stops no job that is running."),
  );
  node.hidden = true;
  return { node, show };
}

function pruneForm(isAdmin, onChange) {
  async function prune(values, { ask }) {
    const asked = performance.now();
    const found = await post(withQuery("prune", { ...values, dry_run: true }));
    if (!found.files) return toast("There is nothing to remove.");
    const question = `Remove ${counted(found.files, "file")}, ${bytes(found.freed_bytes)}, from ${counted(found.jobs.length, "job")}?`;
    if (!(await ask("Remove them", [question, someOf(found.jobs)]))) return;
    // Jobs that came of age while the question was open were not in it.
    const older_than = values.older_than + Math.floor((performance.now() - asked) / 1000);
    const { files, freed_bytes } = await post(withQuery("prune", { ...values, older_than }));
    toast(`Removed ${counted(files, "file")}, ${bytes(freed_bytes)}.`);
    onChange();
  }
  return form(
    "Find files to remove",
    prune,
    h(
      "div.fields",
      field("Older than, in days", amount("older_than", "days", { value: 30 })),
      isAdmin && field("Owner", text("owner", { placeholder: "Everyone" })),
    ),
    h(
      "p.help",
      `This finds intermediate checkpoints and sample files of ${isAdmin ? "" : "your "}finished jobs, and asks before it removes them. Models stay, and so does what is needed to train further.`,
    ),
  );
}
