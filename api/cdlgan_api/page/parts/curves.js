// A training job's losses and scores, with what its scores were measured against.

import { get } from "../api.js";

const POINTS = 300;

// The share of copies comes among the scores, and says nothing of quality.
export const COPIES = "copies";
/** As `[name, value]`, with the main one first. */
export const qualityScores = (scores) =>
  Object.entries(scores ?? {}).filter(([name]) => name !== COPIES);

/** `{points, losses, scores, report}`: the metrics, their names by kind, and a score report. */
export async function fetchCurves(id, earlier) {
  const { items: points } = await get(`jobs/${id}/metrics`, { points: POINTS });
  const names = new Set(points.flatMap(({ values }) => Object.keys(values)));
  names.delete(COPIES);
  // Only a scored step has the training time.
  const report = names.delete("train_seconds")
    ? (earlier?.report ?? (await firstReport(id)))
    : null;
  const scores = qualityScores(report?.scores).map(([name]) => name);
  const isTotal = (name) => Number(name.endsWith("_loss"));
  const losses = [...names]
    .filter((name) => !scores.includes(name))
    .sort((a, b) => isTotal(b) - isTotal(a));
  return { points, losses, scores, report };
}

async function firstReport(id, cursor) {
  const { items, next } = await get(`jobs/${id}/events`, { cursor });
  const scored = items.find(({ type }) => type === "scored");
  return scored ? scored.data.report : next && firstReport(id, next);
}

/** One metric as `[xs, ys]`, against `step` or `time`. */
export function pointsOf(curves, name, against = "step") {
  const x = against === "step" ? (point) => point.step : (point) => point.values.train_seconds;
  const held = curves.points.filter((point) => name in point.values && x(point) != null);
  return [held.map(x), held.map(({ values }) => values[name])];
}

/** Two scores of one name may be compared only if this is the same for both. */
export const basisOf = (report) =>
  [
    report.extractor_sha256,
    report.reference_sha256,
    report.samples,
    report.reference_samples,
  ].join();

/** Older reports hold only the reference's hash, and the job's `spec` has its name. */
export const referenceOf = ({ reference }, spec) =>
  reference ?? (spec?.evaluation ?? spec)?.reference ?? spec?.dataset ?? "the reference";

export function describeBasis(report, spec) {
  const { extractor, samples, reference_samples, reference_sha256 } = report;
  const [made, real] = [samples, reference_samples].map((count) => count.toLocaleString("en"));
  const reference = `${referenceOf(report, spec)} (${reference_sha256.slice(0, 8)})`;
  const against = reference_samples ? `${real} of ${reference}` : reference;
  return `${made} samples against ${against}, by ${extractor}.`;
}
