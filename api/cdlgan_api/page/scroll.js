// Back, Forward and a reload return to the same height. The browser tries before a view has its data.

import { recall, remember } from "./memory.js";

let entry = null;
let wanted = 0;

function approach() {
  scrollTo(0, wanted);
  if (scrollY >= wanted - 1) wanted = 0;
}

export function saveScroll() {
  if (entry) remember(`scroll ${entry}`, wanted || scrollY || undefined);
  entry = null;
}

export function restoreScroll() {
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  wanted = recall(`scroll ${entry}`) ?? 0;
  approach();
}

history.scrollRestoration = "manual";
new ResizeObserver(() => wanted && approach()).observe(document.body);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) saveScroll();
  entry = history.state;
});
for (const type of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(type, () => (wanted = 0), { passive: true });
}
