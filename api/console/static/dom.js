// Builds and updates elements. Text only ever becomes text nodes: nothing here parses markup.

const HANDLERS = ["onclick", "onsubmit", "oninput"];

export const byId = (id) => document.getElementById(id);

/** `attributes` may hold handlers and `--css-variables`. False and null are left out. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

/** The server's messages mark commands with backticks. */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

/** Changes only what differs, so that a live update leaves focus, scrolling and typing alone. */
export function render(parent, ...children) {
  const present = [...parent.childNodes];
  const wanted = nodesOf(children);
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old === node) return;
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) {
      old.replaceWith(node);
    } else update(old, node);
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The security policy refuses a style attribute, but not the same through the CSS object.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  render(old, ...node.childNodes);
}

/** What is left out keeps its place as empty text, so that its siblings keep theirs. */
function nodesOf(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Node) return child;
    return document.createTextNode(child === false || child == null ? "" : child);
  });
}
