// What a result says beside its scores: copies, each class, and what a fine-tuned run kept.

import { h } from "../dom.js";
import { count, counted, figure, percent } from "../format.js";
import { artifactPath } from "./downloads.js";
import { picture } from "./picture.js";
import { card, facts, table } from "./widgets.js";

const MOST_CLASSES = 200;

/** `result` is a job's, or a kept model. `jobId` has the `artifacts`. */
export function findings(result, jobId, artifacts = []) {
  if (!result) return null;
  const nearest = artifacts.filter(({ role }) => role === "nearest");
  const cards = [classes(result), inherited(result)].filter(Boolean);
  const both = [copies(result, jobId, nearest), cards.length > 0 && h("div.stack", cards)];
  return both.every(Boolean) ? h("div.columns", both) : both;
}

function copies({ copies, preferred, scores }, jobId, nearest) {
  // An evaluation has only the share.
  const last = copies ?? (scores?.copies != null && { share: scores.copies });
  const reports = [preferred?.copies, last].filter(Boolean);
  if (!reports.length) return null;
  const fact = ({ step, share, samples }) => [
    step ? `At step ${count(step)}` : "Of the samples",
    [percent(share), samples && h("small", ` of ${counted(samples, "sample")}`)],
  ];
  const pairs = ({ name, step, sha256 }) => {
    const text = `The closest samples${step ? ` of step ${count(step)}` : ""}, each to the left of its nearest picture`;
    return [
      h("div.frame.alone.small", picture(artifactPath(jobId, name), sha256, text)),
      h("p.help", `${text}, whether or not they are copies.`),
    ];
  };
  return card(
    "Copies",
    facts(reports.map(fact)),
    h("p.help", "The share of samples that repeat a real picture. It is no proof of privacy."),
    nearest.toSorted((a, b) => a.step - b.step).map(pairs),
  );
}

/** Those of the model that the job gives by default. */
function classes(result) {
  const { step, score_report } = result.preferred ?? result;
  const rows = score_report?.classes ?? [];
  if (!rows.length) return null;
  const score = (value) => (value == null ? "too few" : figure(value, 3));
  const columns = [
    ["Class", ({ name }) => name, "name"],
    ["Samples", ({ samples }) => count(samples), "number"],
    ["Pictures", ({ reference_samples }) => count(reference_samples), "number"],
    ["Distance", ({ distance }) => score(distance), "number"],
    ["Coverage", ({ coverage }) => score(coverage), "number"],
  ];
  return card(
    "Each class",
    h(
      "p.help",
      `Worst first${step ? `, at step ${count(step)}` : ""}. A low distance and a high coverage are good.`,
      rows.length > MOST_CLASSES && ` These are ${MOST_CLASSES} of ${count(rows.length)}.`,
    ),
    h(
      "div.scrolling",
      { tabindex: 0 },
      table(columns, rows.slice(0, MOST_CLASSES), ({ name }) => name),
    ),
  );
}

function inherited({ inherited }) {
  if (!inherited) return null;
  const { step, resolution, generator, discriminator, kept_classes, new_classes } = inherited;
  const listed = (title, names) =>
    names?.length > 0 && h("p.help", `${title}: ${names.join(", ")}`);
  const hasClasses = kept_classes.length + new_classes.length > 0;
  return card(
    "Kept from its parent",
    facts([
      ["Generator", percent(generator.share)],
      ["Discriminator", discriminator ? percent(discriminator.share) : "Fresh"],
      ["Classes kept", hasClasses && count(kept_classes.length)],
      ["New classes", hasClasses && count(new_classes.length)],
    ]),
    h("p.help", `Shares of the weights, from step ${count(step)} at ${resolution} px.`),
    listed("Fresh in the generator", generator.fresh),
    listed("Fresh in the discriminator", discriminator?.fresh),
  );
}
