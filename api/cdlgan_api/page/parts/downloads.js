// Saving files. A plain link cannot send the key, so each is fetched and then handed over.

import { getFile } from "../api.js";
import { h } from "../dom.js";
import { tar, tarEntries } from "../tar.js";
import { action } from "./actions.js";

export const artifactPath = (jobId, name) => `jobs/${jobId}/artifacts/${name}`;

/** A button that saves what `content` gives: a Blob or text. */
export function download(text, name, content) {
  const save = async () => {
    const href = URL.createObjectURL(
      new Blob([await content()], { type: "application/octet-stream" }),
    );
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return action(text, save, { class: "download", title: `Download ${name}` });
}

const fetched = (path) =>
  getFile(path).catch((problem) => {
    if (problem.status === 404 && path.includes("/artifacts/"))
      problem.message += " It was deleted, or newer files took its place.";
    throw problem;
  });

export const downloadPath = (text, name, path) => download(text, name, () => fetched(path));

/** Some of a job's files, as a tar that unpacks into one folder. */
export function downloadAll(text, jobId, names) {
  return download(text, `${jobId}.tar`, async () => {
    const files = [];
    for (const name of names)
      files.push([`${jobId}/${name}`, await fetched(artifactPath(jobId, name))]);
    return tar([tarEntries(files)]);
  });
}
