// Lines on one pair of axes, drawn by uPlot, with a legend that reads out their values.

import { settings, toggleSetting } from "../address.js";
import { h, redraw } from "../dom.js";
import { compact, count, duration, figure } from "../format.js";

const COLOURS = 10;
const DASHES = [[], [8, 4], [2, 3]];
const X_AXES = {
  step: { tick: compact, readout: (step) => `step ${count(step)}` },
  time: { tick: duration, readout: duration },
};
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

/**
 * A line is `{key, label, colour, points, behind, isOff}`. `points` is `[xs, ys]`, `behind` lists
 * more of them to draw faintly, and a line that `isOff` starts hidden.
 */
export function chart(title, height, signal) {
  const canvas = h("div.plot", { tabindex: 0, role: "img", "aria-label": title, onkeydown });
  const legend = h("div.legend");
  const isOn = (line) => settings().getAll("flip").includes(line.key) === Boolean(line.isOff);
  // The page keeps its length, and so its scroll, while a plot is made anew.
  canvas.style.height = `${height}px`;
  let [plot, lines, axis, isLog, drawn, shape, isZoomed] = [
    null,
    [],
    X_AXES.step,
    false,
    "",
    "",
    false,
  ];
  const size = () => ({ width: canvas.clientWidth, height });

  function show(given, against = "step", mayBeLog = false) {
    [lines, axis] = [given, X_AXES[against]];
    const ys = lines.flatMap((line) => line.points[1]);
    const [least, most] = [Math.min, Math.max].map((pick) =>
      ys.reduce((a, b) => pick(a, b), ys[0]),
    );
    isLog = mayBeLog && least > 0 && most > 20 * least;
    draw();
  }

  function draw() {
    const strokes = lines
      .filter(isOn)
      .flatMap((line) => [
        ...(line.behind ?? []).map((points) => ({ colour: line.colour, points, isFaint: true })),
        { colour: line.colour, points: line.points },
      ]);
    const series = strokes.map(seriesOf);
    const newShape = JSON.stringify([
      strokes.map(({ colour }) => colour),
      series,
      isLog,
      axis === X_AXES.step,
    ]);
    // The first table holds no line. It makes the axis start at 0.
    const data = uPlot.join([[[0]], ...strokes.map(({ points }) => points)]);
    const content = JSON.stringify(data);
    if (newShape !== shape) {
      plot?.destroy();
      plot = new uPlot(optionsFor(series), data, canvas);
    } else if (content !== drawn) {
      plot.setData(data, !isZoomed);
      if (isZoomed) plot.redraw();
    }
    [shape, drawn] = [newShape, content];
    drawLegend();
  }

  function optionsFor(series) {
    const style = {
      font: `11px ${themed("--font")}`,
      stroke: () => themed("--quiet"),
      grid: { stroke: () => themed("--rule"), width: 1 },
      ticks: { show: false },
    };
    const labels = (format) => (_, ticks) =>
      ticks.map((tick) => (tick == null ? "" : format(tick)));
    const noteZoom = ({ scales: { x }, data: [xs] }) =>
      (isZoomed = x.min > xs[0] || x.max < xs.at(-1));
    return {
      ...size(),
      padding: [10, 18, 0, 0],
      series: [{}, ...series],
      scales: { x: { time: false }, y: { distr: isLog ? 3 : 1 } },
      axes: [
        { ...style, size: 28, space: 80, values: labels(axis.tick), grid: { show: false } },
        { ...style, size: 48, space: height / 8, values: labels((tick) => figure(tick, 5)) },
      ],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      hooks: { setCursor: [drawLegend], setScale: [noteZoom] },
    };
  }

  function drawLegend() {
    const x = plot?.data[0][plot.cursor.idx];
    const ends = new Set(lines.map(({ points }) => points[0].at(-1)));
    const entry = (line) => {
      const [at, value] = pointNear(line.points, x);
      const isElsewhere = value != null && (x == null ? ends.size > 1 : at !== x);
      const onclick = () => {
        toggleSetting("flip", line.key);
        draw();
      };
      return h(
        "button",
        { "data-key": line.key, "aria-pressed": String(isOn(line)), onclick },
        h(`span.swatch.colour-${line.colour % COLOURS}.dash-${dashOf(line.colour)}`),
        h("span", line.label),
        h("b", figure(value)),
        isElsewhere && h("small", `at ${axis.readout(at)}`),
      );
    };
    const place = [x == null ? "latest" : axis.readout(x), isLog && "log scale"].filter(Boolean);
    redraw(legend, lines.map(entry), h("span.place", place.join(" · ")));
  }

  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const xs = plot?.data[0];
    if (!move || !xs?.length) return;
    event.preventDefault();
    const index = Math.min(Math.max((plot.cursor.idx ?? xs.length - 1) + move, 0), xs.length - 1);
    plot.setCursor({ left: plot.valToPos(xs[index], "x"), top: 1 });
  }

  const resizing = new ResizeObserver(() => plot?.setSize(size()));
  resizing.observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw(), {
    signal,
  });
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    plot?.destroy();
  });
  return { node: h("div.chart", canvas, legend), show };
}

const dashOf = (colour) => Math.floor(colour / COLOURS) % DASHES.length;

function seriesOf({ colour, points, isFaint }) {
  const stroke = () => themed(`--colour-${colour % COLOURS}`);
  return {
    stroke,
    dash: DASHES[dashOf(colour)],
    width: isFaint ? 1 : 1.75,
    alpha: isFaint ? 0.3 : 1,
    spanGaps: true,
    points: { show: points[0].length <= (isFaint ? 1 : 25), size: 5, fill: stroke },
  };
}

/** The line's own nearest `[x, y]`, or its last if there is no `x`. */
function pointNear([xs, ys], x) {
  if (x == null) return [xs.at(-1), ys.at(-1)];
  if (x < xs[0] || x > xs.at(-1)) return [];
  const after = xs.findIndex((own) => own >= x);
  const index = after && x - xs[after - 1] < xs[after] - x ? after - 1 : after;
  return [xs[index], ys[index]];
}
