// The form that takes a dropped or chosen file or folder. It outlives its view, as its upload does.

import { upload, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { bytes, counted } from "../format.js";
import { checkbox, field, form, number, select, text } from "./forms.js";
import { dropped, picked } from "./sources.js";
import { bar, go, toast } from "./widgets.js";

const RESOLUTIONS = [
  ["", "From the pictures"],
  ...[16, 32, 64, 128, 256, 512].map((side) => [side, `${side} px`]),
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
  h(
    "details",
    h("summary", "More options"),
    h(
      "div.fields",
      field("Base", text("base"), "A dataset whose images the new one holds too."),
      field("Split", select("split", [["", "train"], "test", "validation", "all"])),
      field("Centre crop", number("crop", "none"), "A square of this many pixels."),
      field("Background", text("background", { placeholder: "white" }), "A name or hex digits."),
      field("Classes from", select("classes_from", [["", "auto"], "folders", "none"])),
      field("Label table", text("label_table"), "A file among the pictures, such as train.csv."),
      field("Label column", text("label_column")),
      field("Pages", select("pages", [["", "auto"], "first", "all"]), "Of each TIFF."),
      // Not `number`, whose keyboard may have no minus sign.
      field("Black level", text("black_level"), "For values that are not 8-bit."),
      field("White level", text("white_level"), "Such as 4095 for 12 bits."),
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
  const path = withQuery("datasets", values);
  await check(path);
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
    dataset = await upload(path, body, onProgress, stopping.signal);
  } catch (problem) {
    if (!uploader.isConnected) toast(problem.message);
    throw problem;
  } finally {
    stopping = null;
    redraw(progress);
  }
  // The next upload must not join this one's base, or take its folded options, unseen.
  details.reset();
  choose(null);
  if (uploader.isConnected) go(`/datasets/${dataset.name}`);
  else toast(`${dataset.name} is uploaded, and is being imported.`);
}

/** A browser hears a refusal only once it has sent everything, so it first asks with no body. */
async function check(path) {
  try {
    await upload(path, new Blob(), () => {}, new AbortController().signal);
  } catch (problem) {
    if (problem.errors?.[0]?.field !== "body") throw problem;
  }
}

addEventListener("beforeunload", (event) => stopping && event.preventDefault());
choose(null);
