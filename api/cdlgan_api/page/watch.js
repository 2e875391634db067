// Keeps a view fresh by asking again. Nothing is held open, so a restart of the API loses nothing.

import { redraw } from "./dom.js";

const away = document.getElementById("away");
const troubles = new Map();

/** The banner stays for as long as any watch is failing. */
function tell(watcher, trouble) {
  if (trouble) troubles.set(watcher, trouble);
  else troubles.delete(watcher);
  const [first] = troubles.values();
  away.hidden = !first;
  if (first)
    redraw(away, `${first.status ? first.message : "The service does not answer."} Trying again…`);
}

/**
 * Runs `refresh` every `seconds` while the tab is shown, until `signal` aborts.
 * Returns a function that runs it at once.
 */
export function watch(refresh, seconds, signal, onRefused) {
  let timer;
  let isBusy = false;
  let isWantedAgain = false;

  async function run() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    if (isBusy) return void (isWantedAgain = true);
    [isBusy, isWantedAgain] = [true, false];
    const started = performance.now();
    let pause = 1000;
    try {
      await refresh();
      tell(run, null);
      // A slow answer is asked for less often.
      pause = Math.min(Math.max(seconds * 1000, 3 * (performance.now() - started)), 30_000);
    } catch (error) {
      if (signal.aborted) return;
      if (!error.isTransient) return onRefused(error);
      tell(run, error);
    } finally {
      isBusy = false;
    }
    timer = setTimeout(run, isWantedAgain ? 0 : pause);
  }

  document.addEventListener("visibilitychange", run, { signal });
  signal.addEventListener("abort", () => tell(run, null));
  queueMicrotask(run);
  return run;
}
