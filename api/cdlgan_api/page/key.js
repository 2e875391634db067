// The key lasts as long as a tab of this page is open. It travels only in a header.

const otherTabs = new BroadcastChannel("key");
let onChange = () => {};

export const key = () => sessionStorage.getItem("key");

export function setKey(value) {
  keep(value);
  otherTabs.postMessage({ key: value });
}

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
  if (value) sessionStorage.setItem("key", value);
  else sessionStorage.removeItem("key");
  onChange();
}
