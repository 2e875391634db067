// Keeps a view fresh by asking again. Nothing is held open, so a restart of the API loses nothing.

import { redraw } from "./dom.js";

const away = document.getElementById("away");
const troubles = new Map();
/** Milliseconds until the next look for what was asked for at `since`. */
export const eagerPause = (since) => Math.max(150, (performance.now() - since) / 5);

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
 * Returns a function that runs it at once, and then often for a while, since news is expected.
 */
export function watch(refresh, seconds, signal, onRefused) {
  let timer;
  let isBusy = false;
  let isWantedAgain = false;
  let askedAt = -Infinity;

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
      const usual = Math.min(seconds * 1000, eagerPause(askedAt));
      // A slow answer is asked for less often.
      pause = Math.min(Math.max(usual, 3 * (performance.now() - started)), 30_000);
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
  return () => {
    askedAt = performance.now();
    return run();
  };
}
