// A job's grids of samples, with a slider through training time.

import { h, redraw } from "../dom.js";
import { count } from "../format.js";
import { artifactPath, downloadPath } from "./downloads.js";
import { picture } from "./picture.js";
import { empty } from "./widgets.js";

const PLAY_SECONDS = 4;

export function timeline(jobId, signal) {
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 0,
    "aria-label": "Training step",
    oninput,
  });
  const play = h("button", { onclick: () => (playing ? stop() : playThrough()) }, "Play");
  const [frame, readout, saving] = [
    h("div.frame", empty("The first grid comes with the first step.")),
    h("output"),
    h("span"),
  ];
  const controls = h("div.scrubber", { hidden: true }, play, slider, readout, saving);
  let grids = [];
  let playing = null;

  function draw() {
    const { name, step, sha256 } = grids[slider.value];
    const path = artifactPath(jobId, name);
    slider.ariaValueText = `step ${count(step)}`;
    redraw(readout, slider.ariaValueText);
    redraw(frame, picture(path, sha256, `Samples at ${slider.ariaValueText}`));
    redraw(saving, downloadPath("PNG", `${jobId}-${name}`, path));
  }

  function oninput() {
    stop();
    draw();
  }

  function stop() {
    playing = null;
    redraw(play, "Play");
  }

  async function playThrough() {
    const turn = (playing = Symbol());
    redraw(play, "Stop");
    const first = slider.value === slider.max ? 0 : slider.valueAsNumber;
    for (let index = first; index < grids.length && playing === turn && !signal.aborted; index++) {
      slider.value = index;
      draw();
      const pause = Math.min(Math.max((PLAY_SECONDS * 1000) / grids.length, 30), 400);
      await Promise.all([frame.firstChild.load(), new Promise((done) => setTimeout(done, pause))]);
    }
    if (playing === turn) stop();
  }

  /** The slider follows new grids for as long as it is left at the end. */
  function show(given) {
    if (!given.length) return;
    const isFollowing = slider.value === slider.max;
    // Grids can be removed, so the place is kept by its step.
    const step = isFollowing ? Infinity : grids[slider.value].step;
    grids = given;
    slider.max = grids.length - 1;
    slider.value = Math.max(
      grids.findLastIndex((grid) => grid.step <= step),
      0,
    );
    controls.hidden = false;
    draw();
  }

  return { node: h("div", frame, controls), show };
}
