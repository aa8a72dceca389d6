// The only way that the console makes elements. Strings become text nodes, so nothing is ever parsed as markup.

function build(element, classes, attributes, children) {
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** `h("a.button", {href}, "Open")`. Attributes may also be listeners (`onclick`) and custom properties (`--x`). */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

/** Replaces what an element holds. Lists are flattened, and null, false and "" are left out. */
export function fill(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) all.append(child);
  element.replaceChildren(all);
  return element;
}

const drawn = new WeakMap();

/** Shows one element for each item, and leaves those of unchanged items alone, with their focus and typed text. */
export function reconcile(parent, items, draw) {
  const spare = new Map([...parent.children].map((it) => [drawn.get(it), it]));
  const wanted = items.map((item) => {
    const key = JSON.stringify(item);
    const element = spare.get(key) ?? draw(item);
    spare.delete(key);
    drawn.set(element, key);
    return element;
  });
  keepingFocus(parent, () => {
    const kept = new Set(wanted);
    for (const it of [...parent.children]) if (!kept.has(it)) it.remove();
    wanted.forEach((it, at) => parent.children[at] === it || parent.insertBefore(it, parent.children[at] ?? null));
  });
}

/** Draws `data` again only if it has changed. */
export function redraw(parent, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(parent) === key) return;
  drawn.set(parent, key);
  keepingFocus(parent, () => fill(parent, draw(data)));
}

function keepingFocus(parent, change) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  change();
  if (!focused || focused === document.activeElement) return;
  const isTwin = (it) => it.href === focused.href && it.textContent === focused.textContent;
  const next = focused.isConnected ? focused : [...parent.querySelectorAll(focused.localName)].find(isTwin);
  next?.focus({ preventScroll: true });
}

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const ICONS = {
  agents: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4z" + circle(17, 17, 3.2),
  playground: "M4 5h16v11H10l-4 4v-4H4zM8.5 9h7M8.5 12h4",
  tasks: "m4 6 1.5 1.5L8 5M4 12l1.5 1.5L8 11M5 18h2M12 6h8M12 12h8M12 18h8",
  inbox: "m3 13 3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  systems: "m12 3 9 4.5-9 4.5-9-4.5zM3 12l9 4.5 9-4.5M3 16.5 12 21l9-4.5",
  slices: "M3 12h4l3-7 4 14 3-7h4",
  peers: circle(12, 12, 9) + "M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  audit: "m12 3 8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6zM9 12l2 2 4-4",
  search: circle(11, 11, 6.5) + "m11.5 5 4 4",
  send: "M12 19V5M6 11l6-6 6 6",
  attach: "m19 11-7 7a4.5 4.5 0 0 1-6.5-6.5l7-7a3 3 0 0 1 4.5 4.5l-7 7a1.4 1.4 0 0 1-2-2l6-6",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  close: "m6 6 12 12M18 6 6 18",
  menu: "M4 7h16M4 12h16M4 17h16",
  back: "m14 6-6 6 6 6",
  warning: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.2",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  system: "M3 5h18v11H3zM8 20h8M12 16v4",
  light: circle(12, 12, 4) + "M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M19 5l-1.5 1.5M5 19l1.5-1.5M19 19l-1.5-1.5",
  dark: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}
