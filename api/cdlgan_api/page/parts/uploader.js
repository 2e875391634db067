// The form that takes a dropped or chosen file or folder. It outlives its view, as its upload does.

import { get, Problem, unlessMissing, upload, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, counted } from "../format.js";
import { field, form, number, select, text } from "./forms.js";
import { dropped, picked } from "./sources.js";
import { bar, go, toast } from "./widgets.js";

const RESOLUTIONS = [
  ["", "From the pictures"],
  ...[16, 32, 64, 128, 256].map((side) => [side, `${side} px`]),
];

let source = null;
let isReading = false;
let stopping = null;

const name = text("name");
const [summary, progress] = [h("p.strong", { role: "status" }), h("div.sending")];
const pick = (label, attributes) => {
  const onchange = () => {
    take(picked, [...input.files]);
    input.value = "";
  };
  const input = h("input", { type: "file", hidden: true, onchange, ...attributes });
  return [h("button", { type: "button", onclick: () => input.click() }, label), input];
};
const details = form(
  "Upload",
  send,
  h(
    "div.fields",
    field("Name", name),
    field("Resolution", select("resolution", RESOLUTIONS)),
    field(
      "Make square by",
      select("fit", [
        ["", "Cropping"],
        ["pad", "Padding"],
      ]),
    ),
    field("Keep at most", number("subset", "all images")),
  ),
  progress,
);
const zone = h(
  "div.drop",
  {
    ondragover: () => zone.classList.add("over"),
    ondragleave: () => zone.classList.remove("over"),
    ondrop,
  },
  summary,
  h(
    "p.help",
    "Pictures in a folder, zip or tar, or an array or Parquet file. Subfolders become classes.",
  ),
  h(
    "div.actions",
    pick("Choose files", { multiple: true }),
    pick("Choose a folder", { webkitdirectory: true }),
  ),
);
export const uploader = h("section.card", { "aria-label": "Add a dataset" }, zone, details);

function ondrop({ dataTransfer }) {
  zone.classList.remove("over");
  take(dropped, [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean));
}

async function take(read, given) {
  if (!given.length) return;
  if (stopping || isReading) return toast("Wait for these files, and then add more.");
  choose(null);
  isReading = true;
  try {
    choose(await read(given, (count) => redraw(summary, `Reading… ${counted(count, "file")}`)));
  } catch (error) {
    choose(null);
    toast(`That could not be read. ${error.message}`);
  }
  isReading = false;
}

function choose(given) {
  source = given;
  details.hidden = !source;
  if (!source) return redraw(summary, "Drop a zip or a folder here");
  const { title, count, size } = source;
  redraw(summary, `${title}: ${counted(count, "file")}, ${bytes(size)}`);
  const stem = title.replace(/(\.tar)?\.\w+$/, "");
  const unaccented = stem.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  name.value =
    unaccented
      .match(/[a-z0-9]+/g)
      ?.join("-")
      .slice(0, 64) ?? "pictures";
  name.focus();
}

async function send(values) {
  await checkName(values.name);
  const { body } = source;
  stopping = new AbortController();
  const stop = () => stopping.abort();
  const onProgress = (sent) =>
    redraw(
      progress,
      bar(sent, body.size, "Upload"),
      h("small", `${bytes(sent)} of ${bytes(body.size)}`),
      h("button.link", { type: "button", onclick: stop }, "Stop"),
    );
  onProgress(0);
  let dataset;
  try {
    dataset = await upload(withQuery("datasets", values), body, onProgress, stopping.signal);
  } catch (problem) {
    if (!uploader.isConnected) toast(problem.message);
    throw problem;
  } finally {
    stopping = null;
    redraw(progress);
  }
  choose(null);
  if (uploader.isConnected) go(`/datasets/${dataset.name}`);
  else toast(`${dataset.name} is uploaded, and is being imported.`);
}

/** A browser hears a refusal only once it has sent everything, so the likely ones are found first. */
async function checkName(given = "") {
  const refuse = (message) => new Problem(422, { errors: [{ field: "name", message }] });
  if (!/^[a-z0-9][\w.-]{0,63}$/i.test(given)) {
    throw refuse(
      "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit.",
    );
  }
  const held = await get(`datasets/${given}`).catch(unlessMissing);
  if (held && held.status !== "available") throw refuse("This name is taken. Choose another.");
}

addEventListener("beforeunload", (event) => stopping && event.preventDefault());
choose(null);
