// Shows the view that the address names.

import * as api from "./api.js";
import { h, redraw } from "./dom.js";
import { followKey, key, mayBeKey, setKey } from "./key.js";
import { leaveView } from "./parts/actions.js";
import { chosen } from "./parts/chosen.js";
import { heading, notice } from "./parts/widgets.js";
import { restoreScroll, saveScroll } from "./scroll.js";
import { compare } from "./views/compare.js";
import { dataset } from "./views/dataset.js";
import { datasets } from "./views/datasets.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { model } from "./views/model.js";
import { models } from "./views/models.js";
import { signIn } from "./views/sign-in.js";
import { newStudy, studies } from "./views/studies.js";
import { study } from "./views/study.js";
import { train } from "./views/train.js";
import { usage } from "./views/usage.js";
import { workers } from "./views/workers.js";
import { watch } from "./watch.js";

const VIEWS = {
  jobs,
  "jobs/*": job,
  "new/jobs": train,
  datasets,
  "datasets/*": dataset,
  models,
  "models/*": model,
  studies,
  "studies/*": study,
  "new/studies": newStudy,
  compare,
  workers,
  usage,
};
const SECTIONS = ["Jobs", "Datasets", "Models", "Studies", "Compare", "Workers", "Usage"];
const ADDRESS = /^#\/([a-z]+)(?:\/(\w[\w.-]*))?(?:\?(.*))?$/;

const main = document.querySelector("main");
let leaving = new AbortController();
let me = null;
let section = "";
let whySignedOut = "";

function drawHeader() {
  const link = (title) => {
    const name = title.toLowerCase();
    const href = name === "compare" ? chosen.address() : `#/${name}`;
    const count = name === "compare" && chosen.size > 0 && h("span.count", chosen.size);
    return h("a", { href, "aria-current": name === section && "page" }, title, count);
  };
  redraw(document.getElementById("sections"), me && SECTIONS.map(link));
  redraw(
    document.getElementById("account"),
    h("a", { href: "docs" }, "API"),
    me && h("span.who", { title: `Role: ${me.role}` }, me.name),
    me && h("button.link", { onclick: () => setKey(null) }, "Sign out"),
  );
}

function display(content) {
  main.replaceChildren(content);
  restoreScroll();
  const first = main.querySelector("[type=password]") ?? main.querySelector("h1");
  first?.focus({ preventScroll: true });
  drawHeader();
}

function refused(error) {
  leaving.abort();
  if (error.status === 401) {
    whySignedOut = error.message;
    return setKey(null);
  }
  const title = error.status === 404 ? "Not here" : "This cannot be shown";
  display(h("div.view", heading(title).node, notice("error", error.message)));
  if (!(error instanceof api.Problem)) throw error;
}

/** A link stays in the browser's history, so it holds a code that works once, and never a key. */
async function followLink(code) {
  history.replaceState(null, "", "#/jobs");
  try {
    if (!mayBeKey(code)) throw new Error("This link is damaged. Give the key instead.");
    setKey(await api.keyFor(code));
  } catch (problem) {
    whySignedOut = problem.message;
  }
  show();
}

function show() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (link.has("code")) return void followLink(link.get("code"));
  saveScroll();
  leaveView();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  if (!key()) {
    me = null;
    return display(signIn(whySignedOut));
  }
  whySignedOut = "";
  if (me?.key !== key()) {
    const identify = async () => {
      const asked = key();
      me = { ...(await api.get("me")), key: asked };
      if (!signal.aborted) show();
    };
    return void watch(identify, 1, signal, refused);
  }
  const [, first, id, query] = ADDRESS.exec(location.hash || "#/jobs") ?? [];
  const pattern = first === "new" ? `new/${id}` : id ? `${first}/*` : first;
  section = first === "new" ? id : first;
  if (!Object.hasOwn(VIEWS, pattern)) {
    return refused(new api.Problem(404, { detail: "This address leads nowhere." }));
  }
  display(
    VIEWS[pattern]({
      id,
      query: new URLSearchParams(query),
      signal,
      isAdmin: me.role === "admin",
      mayWrite: me.role !== "read",
      mayChange: ({ owner }) => me.role === "admin" || (me.role === "write" && me.name === owner),
      watch: (refresh, seconds) => watch(refresh, seconds, signal, refused),
    }),
  );
}

addEventListener("hashchange", show);
// A file that misses the drop zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(
    type,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}
chosen.onChange = drawHeader;
followKey(show);
show();
