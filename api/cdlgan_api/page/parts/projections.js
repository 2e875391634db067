// Finding the latent nearest to a picture, and morphing between those that were found.

import { get, post, remove, upload, withQuery } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, figure } from "../format.js";
import { tar, tarEntries } from "../tar.js";
import { eagerPause } from "../watch.js";
import { action, keepingTheTab } from "./actions.js";
import { artifactPath } from "./downloads.js";
import { chosenFile, field, file, form, number, problemWith, text } from "./forms.js";
import { UNFINISHED } from "./job-table.js";
import { picture } from "./picture.js";
import { jobLink } from "./widgets.js";

// About as many latents as a spec has room for.
const MOST_SHOWN = 24;

/** `submit` sends a request for the model `id`, and `resolution` fetches the side of its samples. */
export function projections(page, id, submit, resolution) {
  const photo = file("dataset", "image/*");
  const className = field("Its class", text("class_name", { placeholder: "Found too" }));
  const list = h("div.stack");
  const ticked = new Set();
  let [found, weights] = [[]];

  async function project(values) {
    await withDataset(chosenFile(photo), await resolution(), async (dataset) => {
      const { error } = await ending(await submit({ kind: "project", ...values, dataset }));
      if (error) throw new Error(error);
    });
    refresh();
  }

  function morph() {
    const results = [...ticked].flatMap((id) => found.find((job) => job.id === id)?.result ?? []);
    if (results.length < 2) throw new Error("Tick two projections or more.");
    if (new Set(results.map(({ weights_sha256 }) => weights_sha256)).size > 1)
      throw new Error("These are of different checkpoints. Tick those of one step.");
    return submit({
      kind: "sample",
      format: "gif",
      latents: results.map(({ latent }) => latent),
      classes: results.flatMap(({ class_name }) => class_name ?? []),
      checkpoint: results[0].step,
    });
  }

  function tile({ id, result: { artifact, psnr, step, class_name } }) {
    const onchange = () => ticked.delete(id) || ticked.add(id);
    const tick = {
      type: "checkbox",
      checked: ticked.has(id),
      onchange,
      "aria-label": `Morph ${id}`,
    };
    return h(
      "div.card.tile",
      { "data-key": id },
      h("div.frame.pair", picture(artifactPath(id, artifact), step, "A picture and its likeness")),
      h("div.actions", h("input", tick), jobLink(id, `${figure(psnr, 3)} dB`)),
      h("small", class_name != null && `${class_name} · `, `step ${count(step)}`),
    );
  }

  const refresh = page.watch(async () => {
    if (!node.open) return;
    const query = { parent: id, kind: "project", status: "succeeded", limit: MOST_SHOWN };
    // A kept model's name may have been another's.
    found = (await get("jobs", query)).items.filter(
      ({ result }) => !weights || result.weights_sha256 === weights,
    );
    redraw(
      list,
      found.length > 0 && h("div.tiles", found.map(tile)),
      found.length > 1 && h("div.actions", action("Morph between those ticked", morph)),
    );
  }, 2);

  const node = h(
    "details",
    { ontoggle: refresh },
    h("summary", "Project a picture"),
    h(
      "div.stack",
      form(
        "Find its latent",
        project,
        field("Picture", photo, "Expect a likeness in layout and colour."),
        h("div.fields", className, field("Start of the search", number("seed", "Default"))),
      ),
      list,
    ),
  );

  function show({ spec, weights_sha256 }) {
    className.hidden = !spec.model.conditional;
    weights = weights_sha256;
  }

  return { node, show };
}

/** A job reads only datasets, so the picture is one for as long as `use` lasts. */
function withDataset(photo, resolution, use) {
  const name = `to-project-${crypto.getRandomValues(new Uint32Array(1))[0].toString(16)}`;
  // An import leaves out some files by their names.
  const body = tar([tarEntries([[`picture${/\.\w+$/.exec(photo.name) ?? ""}`, photo]])]);
  return keepingTheTab(async () => {
    const { job } = await upload(withQuery("datasets", { name, resolution }), body);
    try {
      await use(name);
    } catch (problem) {
      const { error } = await get(`jobs/${job}`);
      // After its cause, an import's error goes on about folders and archives.
      throw error
        ? problemWith("dataset", `${photo.name} was not read. ${error.split(/(?<=\.) /)[0]}`)
        : problem;
    } finally {
      // The import may be over, or have left no dataset.
      const unlessDone = (problem) =>
        [404, 409].includes(problem.status) || Promise.reject(problem);
      await post(`jobs/${job}/cancel`).catch(unlessDone);
      await remove(`datasets/${name}`).catch(unlessDone);
      await remove(`jobs/${job}`).catch(unlessDone);
    }
  });
}

/** Unlike a view's watch, it goes on in other views and in a hidden tab. */
async function ending(job) {
  const since = performance.now();
  while (UNFINISHED.includes(job.status)) {
    await new Promise((done) => setTimeout(done, Math.min(1000, eagerPause(since))));
    job = await get(`jobs/${job.id}`).catch((problem) =>
      problem.isTransient ? job : Promise.reject(problem),
    );
  }
  return job;
}
