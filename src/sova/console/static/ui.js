// The pieces that pages are made of.

import { path, poll, Refusal, unescaped, withQuery } from "./api.js";
import { fill, h, icon, reconcile } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_TIME = 6000;
const TYPING_PAUSE = 200;
const MAX_EMPTY_PAGES = 20; // Sova answers with an empty page and a cursor when it has searched for long.
const TONES = {
  good: "up ok completed verified trusted allowed granted met",
  busy: "working submitted connecting syncing planning requested queueing change",
  warn: "input-required auth-required held unverified degraded missed",
  bad: "down failed rejected denied refused change.failed dead-letter",
};

export function toneOf(word) {
  return Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(word)) ?? "plain";
}

export const badge = (word, label = word.replaceAll("-", " ")) => h(`span.badge.${toneOf(word)}`, {}, label);
export const tags = (words) => h("span.tags", {}, words.map((it) => h("span.tag", { title: it }, it)));
export const muted = (...content) => h("span.muted", {}, content);
export const agentLink = (name) => (name ? h("a", { href: path`#/agents/${name}` }, name) : muted("removed"));
export const taskLink = (id) => h("a.mono", { href: path`#/tasks/${id}`, title: id }, id.slice(-8));
/** Sova's own messages put commands and settings in backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((it, at) => (at % 2 ? h("code", {}, it) : it));
export const loading = () => h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));

/** An owner is an issuer, a subject, for whom it acts, and the agents that call onward, each one escaped. */
export function owner(path) {
  const [issuer, subject, user, ...agents] = path.split("/").map(unescaped);
  const at = issuer !== "key" && issuer !== "sova" && subject && `at ${URL.parse(issuer)?.host || issuer}`;
  const more = [at, user && `for ${user}`, ...agents.map((it) => `via ${it}`)].filter(Boolean);
  return h("span", { title: path }, subject ?? issuer, more.length > 0 && muted(" ", more.join(" ")));
}

/** Only a web address elsewhere becomes a link. One at Sova would be followed with the reader's session. */
export function outsideLink(address) {
  const url = URL.parse(address);
  if (!/^https?:$/.test(url?.protocol) || url.origin === location.origin) return h("span.mono", {}, address);
  return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, url.href);
}

export function heading(title, about, ...actions) {
  const words = h("div", {}, h("h1", {}, title), about && h("p", {}, about));
  return h("header.heading", {}, words, h("div.row", {}, actions));
}

export const backTo = (href, label) => h("a.back", { href }, icon("back"), label);

export function card(title, ...content) {
  const [name, ...aside] = [title].flat();
  return h("section.card", {}, h("header", {}, h("h2", {}, name), aside), content);
}

export function empty(picture, title, ...advice) {
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, advice));
}

export const notice = (tone, ...content) => h(`div.notice.${tone}`, {}, icon("warning"), h("div", {}, content));

export function problem({ status, message }) {
  const words = prose(sentence(message));
  return h("div", { role: "alert" }, status === 404 ? empty("search", "Not found", words) : notice("bad", words));
}

/** Labels and their values. Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", {}, known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))));
}

export function toast(text, tone = "good") {
  const shown = h(`div.toast.${tone}`, {}, sentence(text));
  document.getElementById("toasts").append(shown);
  setTimeout(() => shown.remove(), TOAST_TIME);
}

/** A button that cannot be pressed again while it acts, and tells of a failure. */
export function action(label, act, classes = "") {
  const onclick = async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    try {
      await act();
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message, "bad");
    } finally {
      button.ariaDisabled = null;
    }
  };
  const button = h(`button.button${classes}`, { type: "button", onclick }, label);
  return button;
}

export function iconButton(picture, label, onclick) {
  return h("button.button.quiet.square", { type: "button", "aria-label": label, title: label, onclick }, icon(picture));
}

export function confirmed(question, consequence, verb) {
  const choice = (selector, value, label) => h(selector, { onclick: () => dialog.close(value) }, label);
  const choices = h("div.row", {}, choice("button.button", "", "Go back"), choice("button.button.primary", "yes", verb));
  const dialog = h("dialog", { "aria-label": question }, h("h2", {}, question), h("p", {}, consequence), choices);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

export function code(text) {
  const shown = h("pre", { tabindex: 0 }, text);
  const copy = iconButton("copy", "Copy", async () => {
    getSelection().selectAllChildren(shown); // All that a page on plain HTTP may do.
    await navigator.clipboard?.writeText(text).then(() => toast("Copied"), () => {});
  });
  return h("div.code", {}, shown, copy);
}

/** `options` maps each value to its label. */
export function select(label, options, value, choose) {
  const each = Object.entries(options).map(([it, name]) => h("option", { value: it, selected: it === value }, name));
  return h("select", { "aria-label": label, onchange: (event) => choose(event.target.value) }, each);
}

export function searchBox(label, value, search) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && search(input.value.trim()), TYPING_PAUSE);
  };
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
  return h("label.search", {}, icon("search"), input);
}

/** `panels` maps each label to a function that draws its panel. */
export function tabs(label, panels) {
  const panel = h("div", { role: "tabpanel", "aria-label": label });
  const choose = (chosen) => {
    for (const it of all) Object.assign(it, { ariaSelected: it === chosen, tabIndex: it === chosen ? 0 : -1 });
    fill(panel, panels[chosen.textContent]());
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) all.at((all.indexOf(event.target) + step) % all.length).focus();
  };
  const pick = (event) => choose(event.target);
  const all = Object.keys(panels).map((it) => h("button", { role: "tab", onfocus: pick, onclick: pick }, it));
  choose(all[0]);
  return h("div", {}, h("div.tabs", { role: "tablist", "aria-label": label, onkeydown }, all), panel);
}

/** `columns` maps each heading to a function that draws its cell. A click on a row follows its first link. */
export function table(columns, items = []) {
  const cells = Object.entries(columns);
  const onclick = (event) => {
    if (!event.target.closest("a, button, summary") && getSelection().isCollapsed) {
      event.target.closest("tr")?.querySelector("td:first-child a")?.click();
    }
  };
  const row = (item) => h("tr", {}, cells.map(([label, draw]) => h("td", { "data-label": label }, draw(item))));
  const body = h("tbody", { onclick });
  const head = h("thead", {}, h("tr", {}, cells.map(([label]) => h("th", { scope: "col" }, label))));
  const show = (items) => reconcile(body, items, row);
  show(items);
  return { element: h("div.table", {}, h("table", {}, head, body)), show };
}

export function list(selector, draw) {
  const element = h(selector);
  return { element, show: (items) => reconcile(element, items, draw) };
}

/** An area that `load` fills, again `every` so many milliseconds. A failure is shown above what was last known. */
export function live(signal, every, load) {
  const [trouble, body] = [h("div"), h("div.stack", {}, loading())];
  const show = (...parts) => parts.every((it, at) => it === body.children[at]) || fill(body, parts);
  poll(signal, every, async () => {
    try {
      const again = await load(show, body);
      fill(trouble);
      return every > 0 && again;
    } catch (error) {
      if (signal.aborted) return false;
      if (!(error instanceof Refusal)) reportError(error);
      const shown = problem(error);
      if (trouble.textContent !== shown.textContent) fill(trouble, shown);
      body.querySelector(":scope > .loading")?.remove();
      return every > 0 && ![400, 403, 404].includes(error.status);
    }
  });
  return h("div.stack", {}, trouble, body);
}

/**
 * A live list, a page at a time. `load(cursor, signal)` gives `{items, cursor, note}`, and `view()` a table or a list.
 * `restart` goes back to the first page, as after a change of filter.
 */
export function paged(signal, { every, load, view, nothing }) {
  const [element, note] = [h("div"), muted()];
  const turner = (label, onclick) => h("button.button.small", { onclick }, label);
  const previous = turner("Previous", () => open(trail.slice(0, -1), previous));
  const next = turner("Next", () => open([...trail, following], next));
  const buttons = h("div.row", {}, previous, next);
  const footer = h("div.pager", {}, note, buttons);
  let trail, following, turned;

  function open(cursors, pressed) {
    turned?.abort();
    [trail, turned] = [cursors, new AbortController()];
    const until = AbortSignal.any([signal, turned.signal]);
    const items = view();
    const area = live(until, every, async (show) => {
      let page = await load(trail.at(-1), until);
      for (let skipped = 0; !page.items.length && page.cursor && skipped < MAX_EMPTY_PAGES; skipped++) {
        page = await load((cursors[cursors.length - 1] = page.cursor), until);
      }
      until.throwIfAborted();
      following = page.cursor;
      [previous.disabled, next.disabled] = [trail.length === 1, !following];
      buttons.hidden = previous.disabled && next.disabled;
      fill(note, [page.note, !buttons.hidden && `Page ${trail.length}`].filter(Boolean).join(" · "));
      items.show(page.items);
      if (page.items.length || !buttons.hidden) show(items.element, footer);
      else show(nothing());
      if (pressed) (pressed.disabled ? (pressed === next ? previous : next) : pressed).focus({ preventScroll: true });
      pressed = null;
    });
    fill(element, area);
  }

  open([""]);
  return { element, restart: () => open([""]) };
}

/** A handler that sets one filter, keeps it in the address, and calls `apply`. */
export function filtering(query, apply) {
  return (name) => (value) => {
    query[name] = value;
    history.replaceState(null, "", withQuery(location.hash.split("?")[0] || "#/agents", query));
    apply();
  };
}
