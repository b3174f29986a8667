// Building and updating the page. A string only ever becomes a text node or an attribute's value.

const SVG = new Set(["svg", "path", "rect", "line", "title", "g"]);

/** h("td.number", {title: "..."}, children...). Null, false and "" are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    if (child.constructor !== Object) element.append(child);
    else
      for (const [name, value] of Object.entries(child)) {
        if (value != null && value !== false) element.setAttribute(name, value);
      }
  }
  return element;
}

/** Changes only what differs, so that a refresh keeps the selection, focus and scroll position. */
export function update(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const present = [...old.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, at) => (present[at] ? patch(present[at], node) : old.append(node)));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  // A button that now does something else is a new button: a click that began on the old is lost.
  if (old.nodeName !== fresh.nodeName || old.dataset?.ask !== fresh.dataset?.ask) {
    old.replaceWith(fresh);
  } else if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
  } else {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }
}
