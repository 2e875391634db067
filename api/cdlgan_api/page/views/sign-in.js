// Asks for a key.

import { holderOf } from "../api.js";
import { h } from "../dom.js";
import { mayBeKey, setKey } from "../key.js";
import { field, form, text } from "../parts/forms.js";
import { heading, notice } from "../parts/widgets.js";

export function signIn(whySignedOut) {
  const input = text("key", {
    type: "password",
    autocomplete: "current-password",
  });
  const help = [
    h("code", "cdlgan token"),
    " prints one on the service's machine. It is kept until you close this page's last tab.",
  ];
  const submit = async ({ key }) => {
    if (!mayBeKey(key)) throw new Error("That is not a key. Copy it again.");
    await holderOf(key);
    setKey(key);
  };
  return h(
    "div.view.narrow",
    heading("Sign in").node,
    whySignedOut && notice("warning", whySignedOut),
    h("section.card", form("Sign in", submit, field("Key", input, help))),
  );
}
