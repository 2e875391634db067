// A picture from the API. An <img> cannot send the key, so this element fetches for one.

import { getFile } from "../api.js";
import { h } from "../dom.js";

const KEPT_BYTES = 64e6;
const kept = new Map();

/** Recent pictures are kept, so that a slider moves back over them at once. */
async function fetched(source) {
  const blob = kept.get(source) ?? (await getFile(source));
  kept.delete(source);
  kept.set(source, blob);
  let size = [...kept.values()].reduce((sum, { size }) => sum + size, 0);
  for (const [oldest, { size: freed }] of kept) {
    if (size <= KEPT_BYTES) break;
    kept.delete(oldest);
    size -= freed;
  }
  return blob;
}

class ApiPicture extends HTMLElement {
  static observedAttributes = ["source"];
  #image = h("img");
  #shown = null;
  #loading = null;

  connectedCallback() {
    this.load();
  }

  attributeChangedCallback() {
    this.load();
  }

  disconnectedCallback() {
    URL.revokeObjectURL(this.#image.src);
  }

  /** One fetch at a time, and always of the newest source. */
  load() {
    return (this.#loading ??= this.#catchUp().finally(() => (this.#loading = null)));
  }

  async #catchUp() {
    // Lets the rest of a redraw happen first.
    await null;
    while (this.isConnected && this.#shown !== this.getAttribute("source")) {
      const [source, alt] = ["source", "text"].map((name) => this.getAttribute(name));
      try {
        const blob = await fetched(source);
        URL.revokeObjectURL(this.#image.src);
        Object.assign(this.#image, { src: URL.createObjectURL(blob), alt });
        if (!this.#image.isConnected) this.replaceChildren(this.#image);
      } catch (problem) {
        if (problem.isTransient) return void setTimeout(() => this.load(), 2000);
        this.replaceChildren(h("p.empty", problem.message));
      }
      this.#shown = source;
    }
  }
}
customElements.define("api-picture", ApiPicture);

/** `version` changes whenever the picture at `path` does. */
export const picture = (path, version, alt) =>
  h("api-picture", { text: alt, source: `${path}#${version}` });
