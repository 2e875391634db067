// What the user sets going. Its questions, its toast and its next address belong to the view in
// which it began, and a double click does it once.

import { go } from "../address.js";
import { remove } from "../api.js";
import { h } from "../dom.js";

const DOUBLE_CLICK_MS = 500;
const TOAST_MS = 20_000;
const toasts = document.getElementById("toasts");
let view = new AbortController();

export function leaveView() {
  view.abort();
  view = new AbortController();
  toasts.replaceChildren();
}

export function toast(message) {
  const dismiss = () => node.remove();
  const node = h(
    "div.toast",
    h("span", message),
    h("button.link", { onclick: dismiss }, "Dismiss"),
  );
  toasts.replaceChildren(node);
  setTimeout(dismiss, TOAST_MS);
}

/** Whether the user agrees. Leaving the view is a no. */
function ask(signal, text, question) {
  if (signal.aborted) return false;
  return new Promise((resolve) => {
    const answer = (isYes) => () => {
      dialog.close();
      dialog.remove();
      resolve(isYes);
    };
    const dialog = h(
      "dialog",
      { onclose: answer(false), "aria-label": text },
      [question].flat().map((paragraph) => paragraph && h("p", paragraph)),
      h(
        "div.actions",
        h("button", { onclick: answer(false) }, "Keep it"),
        h("button.primary.danger", { onclick: answer(true) }, `Yes, ${text.toLowerCase()}`),
      ),
    );
    signal.addEventListener("abort", answer(false));
    document.body.append(dialog);
    dialog.showModal();
  });
}

/**
 * Keeps `button` busy while `run({ask, go})` lasts. A failure goes to `onProblem` while the view is
 * shown, and else to a toast.
 */
export async function perform(button, run, onProblem) {
  if (button.ariaDisabled) return;
  const [{ signal }, name] = [view, button.textContent];
  const secondClickIsPast = new Promise((done) => setTimeout(done, DOUBLE_CLICK_MS));
  button.ariaDisabled = "true";
  toasts.replaceChildren();
  try {
    await run({
      ask: (text, question) => ask(signal, text, question),
      go: (address) => signal.aborted || go(address),
    });
    await secondClickIsPast;
  } catch (problem) {
    if (onProblem && button.isConnected) onProblem(problem);
    else toast(`“${name}” failed. ${problem.message}`);
  } finally {
    button.ariaDisabled = null;
  }
}

/** Closing the tab would break `work` off, so while it lasts the browser asks first. */
export async function keepingTheTab(work) {
  const object = (event) => event.preventDefault();
  addEventListener("beforeunload", object);
  try {
    return await work();
  } finally {
    removeEventListener("beforeunload", object);
  }
}

export function action(text, run, attributes = {}) {
  const onclick = ({ currentTarget }) => perform(currentTarget, run);
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** One that cannot be undone, and so asks first. `question` may be a function that fetches it. */
export function finalAction(text, question, run) {
  const askFirst = async (turn) =>
    (await turn.ask(text, await (question.call ? question() : question))) && run(turn);
  return action(text, askFirst, { class: "danger" });
}

/** Deletes `path`, and goes to its list. If unfinished jobs need it, it asks once more. */
export function deleteAction(question, path) {
  return finalAction("Delete", question, async ({ ask, go }) => {
    try {
      await remove(path);
    } catch (problem) {
      if (!problem.mayBeForced) throw problem;
      if (!(await ask("Delete it anyway", `${problem.message} If you delete it, they fail.`)))
        return;
      await remove(`${path}?force=true`);
    }
    go(`/${path.split("/")[0]}`);
  });
}

// What the first click brought up, a dialog or another view, must not get the second. Nor may a
// held key press a button twice.
function dropRepeats(event) {
  const isRepeat = event.detail > 1 || (event.repeat && event.key === "Enter");
  if (!isRepeat || !event.target.closest("button:not([aria-pressed])")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["click", "keydown"]) addEventListener(type, dropRepeats, { capture: true });
