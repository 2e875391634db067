// The form that takes a dropped or chosen file or folder. It outlives its view, as its upload does.

import { go } from "../address.js";
import { checkUpload, get, unlessMissing, upload, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, counted } from "../format.js";
import { onSignOut } from "../key.js";
import { keepingTheTab, toast } from "./actions.js";
import { checkbox, field, form, number, select, showErrors, signedNumber, text } from "./forms.js";
import { dropped, picked } from "./sources.js";
import { bar } from "./widgets.js";

const RESOLUTIONS = [
  ["", "From the pictures"],
  ...[16, 32, 64, 128, 256, 512].map((side) => [side, `${side} px`]),
];

let source = null;
let reading = null;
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
    field(
      "Split",
      select("split", [["", "train"], "test", "validation", "all"]),
      "If it has several.",
    ),
  ),
  h(
    "details",
    h("summary", "More options"),
    h(
      "div.fields",
      field("Base", text("base"), "A dataset whose images the new one holds too."),
      field("Centre crop", number("crop", "none"), "A square of this many pixels."),
      field("Background", text("background", { placeholder: "white" }), "A name or hex digits."),
      field("Classes from", select("classes_from", [["", "auto"], "folders", "none"])),
      field("Label table", text("label_table"), "A file among the pictures, such as train.csv."),
      field("Label column", text("label_column")),
      field("Pages", select("pages", [["", "auto"], "first", "all"]), "Of each TIFF."),
      field("Black level", signedNumber("black_level"), "For values that are not 8-bit."),
      field("White level", signedNumber("white_level"), "Such as 4095 for 12 bits."),
      field("Axes", text("axes"), "Of an array, such as NHW or NCHW."),
    ),
    field("Keep masks", checkbox("keep_masks")),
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
    "Pictures in a folder, zip or tar, or an array or Parquet file. Classes come from subfolders, or a table of labels.",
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
  if (stopping || reading) return toast("Wait for these files, and then add more.");
  choose(null);
  const turn = (reading = Symbol());
  const onCount = (count) =>
    reading === turn && redraw(summary, `Reading… ${counted(count, "file")}`);
  const found = await read(given, onCount).catch(({ message }) =>
    toast(`That could not be read. ${message}`),
  );
  if (reading === turn) choose(found);
}

/** Options belong to the files that they were chosen for. */
function choose(given) {
  [source, reading] = [given, null];
  details.reset();
  showErrors(details, null);
  details.querySelector("details").open = false;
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

async function send(values, { ask }) {
  const [path, sending] = [withQuery("datasets", values), source];
  await checkUpload(path);
  const namesake = await get(`datasets/${values.name}`).catch(unlessMissing);
  const question = [
    `${namesake?.name} is a built-in dataset. With that name, these pictures replace it for everyone.`,
    "To keep it, give them another name.",
  ];
  if (namesake && !(await ask("Replace it", question))) return name.select();
  if (source !== sending) return;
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
    dataset = await keepingTheTab(() => upload(path, body, onProgress, stopping.signal));
  } finally {
    stopping = null;
    redraw(progress);
  }
  choose(null);
  if (uploader.isConnected) go(`/datasets/${dataset.name}`);
  else toast(`${dataset.name} is uploaded, and is being imported.`);
}

onSignOut(() => {
  stopping?.abort();
  choose(null);
});
choose(null);
