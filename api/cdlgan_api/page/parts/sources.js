// What was dropped or chosen, as the body of an upload: `{title, body, count, size}`.

import { tar, tarEntries } from "../tar.js";

// A browser spends tens of kB on each file that the page holds, so they are let go in batches.
const BATCH = 250;
const ARCHIVE = /\.(zip|tar|tgz|tar\.\w+)$/i;

// The import ignores hidden files, so a `.git` or a `.env` need not leave this machine.
const isHidden = (path) => /(^|\/)\./.test(path);
const called = (entry, method) => new Promise((resolve, reject) => entry[method](resolve, reject));

export async function dropped(entries, onCount) {
  const [first] = entries;
  if (entries.length > 1) return packed("pictures", walk(entries, ""), onCount);
  if (first.isFile) return picked([await called(first, "file")], onCount);
  return packed(first.name, inside(first, ""), onCount);
}

/** It empties `files`. */
export async function picked(files, onCount) {
  const { name, size, webkitRelativePath } = files[0];
  const [folder] = webkitRelativePath.split("/");
  const isAlone = files.length === 1 && !folder;
  // Other lone files go in a tar too, since their names can matter.
  if (isAlone && ARCHIVE.test(name)) return { title: name, body: files[0], count: 1, size };
  const pathOf = (file) => file.webkitRelativePath.slice(folder.length + 1) || file.name;
  function* batches() {
    while (files.length) {
      const batch = files.splice(0, BATCH).map((file) => [pathOf(file), file]);
      yield batch.filter(([path]) => !isHidden(path));
    }
  }
  return packed(folder || (isAlone ? name : "pictures"), batches(), onCount);
}

async function* walk(entries, prefix) {
  const seen = entries.filter(({ name }) => !isHidden(name));
  const read = async (entry) => [prefix + entry.name, await called(entry, "file")];
  yield Promise.all(seen.filter(({ isFile }) => isFile).map(read));
  for (const entry of seen) if (entry.isDirectory) yield* inside(entry, `${prefix}${entry.name}/`);
}

async function* inside(folder, prefix) {
  const reader = folder.createReader();
  // A folder is handed over in batches, until an empty one.
  for (let batch; (batch = await called(reader, "readEntries")).length;) yield* walk(batch, prefix);
}

async function packed(title, batches, onCount) {
  const pieces = [];
  let [count, size] = [0, 0];
  for await (const files of batches) {
    pieces.push(tarEntries(files));
    // Waits until the browser has taken the piece in, and so is done with its files.
    await pieces.at(-1).slice(0, 1).arrayBuffer();
    size = files.reduce((sum, [, file]) => sum + file.size, size);
    onCount((count += files.length));
  }
  if (!size) throw new Error(`${title} is empty.`);
  return { title, body: tar(pieces), count, size };
}
