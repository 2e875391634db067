// Elements are built from nodes and text, never from markup, so no name can become markup.

const handlersOf = new WeakMap();
// These are the reader's own doing, and outlast a redraw.
const KEPT_ATTRIBUTES = ["open", "aria-disabled"];

/** `h("a.quiet", {href, onclick}, ...children)`. What is null or false is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) handlers[name] = value;
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  handlersOf.set(element, handlers);
  Object.assign(element, handlers).append(...nodes(children));
  return element;
}

/** Makes `parent` hold what looks like `children`, keeping elements so that focus stays put. */
export function redraw(parent, ...children) {
  const identity = (node, index) => `${node.nodeName} ${node.dataset?.key ?? index}`;
  const old = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  const wanted = nodes(children).map((node, index) => {
    const kept = old.get(identity(node, index));
    old.delete(identity(node, index));
    return kept ? update(kept, node) : node;
  });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(kept, fresh) {
  if (kept instanceof Text) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
    return kept;
  }
  for (const name of kept.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !KEPT_ATTRIBUTES.includes(name)) kept.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  for (const name in handlersOf.get(kept)) kept[name] = null;
  handlersOf.set(kept, handlersOf.get(fresh));
  Object.assign(kept, handlersOf.get(fresh));
  if (kept.type === "checkbox") kept.checked = fresh.checked;
  // A custom element draws its own inside.
  if (!kept.localName.includes("-")) redraw(kept, ...fresh.childNodes);
  return kept;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}
