// The key lasts as long as a tab of this page is open. It travels only in a header.

// Services behind one proxy share an origin, and none may be sent another's key.
const NAME = `key ${location.pathname}`;
const otherTabs = new BroadcastChannel(NAME);
let onChange = () => {};
const leavers = [];

export const key = () => sessionStorage.getItem(NAME);

export function setKey(value) {
  keep(value);
  otherTabs.postMessage({ key: value });
}

/** `forget` runs when a key is given up, so that its holder leaves nothing to the next. */
export const onSignOut = (forget) => leavers.push(forget);

/** Whether a header can hold it. */
export const mayBeKey = (text) => /^[ -~]+$/.test(text ?? "");

export function followKey(listener) {
  onChange = listener;
  otherTabs.onmessage = ({ data }) => {
    if (data !== "wanted") keep(data.key);
    else if (key()) otherTabs.postMessage({ key: key() });
  };
  if (!key()) otherTabs.postMessage("wanted");
}

function keep(value) {
  if (value === key()) return;
  if (key()) for (const forget of leavers) forget();
  if (value) sessionStorage.setItem(NAME, value);
  else sessionStorage.removeItem(NAME);
  onChange();
}
