// The frame round the pages: signing in, navigation, and the routes after `#`.

import { change, connection, poll, resumeSession, session, signIn, unescaped } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { sentence } from "./format.js";
import { agentPage } from "./pages/agent.js";
import { agentsPage } from "./pages/agents.js";
import { auditPage } from "./pages/audit.js";
import { countWaiting, inboxPage } from "./pages/inbox.js";
import { peersPage } from "./pages/peers.js";
import { chooserPage, playgroundPage } from "./pages/playground.js";
import { signInPage, takeDestination } from "./pages/sign-in.js";
import { slicesPage } from "./pages/slices.js";
import { systemsPage } from "./pages/systems.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { empty, heading, iconButton, owner, problem, toast } from "./ui.js";

const INBOX_PAUSE = 15_000;
const ENTRANCE = /^#(link=(?<link>.+)|csrf=(?<csrf>\w+)$)/;
const THEMES = ["system", "light", "dark"];
/** `all` is the page at `#/SECTION`, and `one` that at `#/SECTION/NAME`. */
const SECTIONS = new Map([
  ["agents", { all: agentsPage, one: agentPage }],
  ["playground", { all: chooserPage, one: playgroundPage }],
  ["tasks", { all: tasksPage, one: taskPage }],
  ["inbox", { all: inboxPage }],
  ["systems", { all: systemsPage, one: systemsPage, admin: true }],
  ["slices", { all: slicesPage }],
  ["peers", { all: peersPage, admin: true }],
  ["audit", { all: auditPage, admin: true }],
]);

const root = document.getElementById("app");
let signedIn, visit;

function themeButton() {
  const { dataset } = document.documentElement;
  const next = THEMES[(THEMES.indexOf(dataset.theme) + 1) % THEMES.length];
  const button = iconButton(dataset.theme, `Theme: ${dataset.theme}. Switch to ${next}`, () => {
    localStorage.setItem("sova.theme", (dataset.theme = next));
    const successor = themeButton();
    button.replaceWith(successor);
    successor.focus();
  });
  return button;
}

async function signOut() {
  await change("DELETE", "api/session").then(() => start(), (error) => toast(error.message, "bad"));
}

function frame(signal) {
  const waiting = h("span.count");
  poll(signal, INBOX_PAUSE, () => countWaiting(signal).then((it) => fill(waiting, it), () => {}));
  const link = ([name]) => h("a", { href: `#/${name}` }, icon(name), sentence(name), name === "inbox" && waiting);
  const links = [...SECTIONS].filter(([, it]) => session.admin || !it.admin).map(link);
  const menu = iconButton("menu", "Menu", () => (menu.ariaExpanded = menu.ariaExpanded !== "true"));
  menu.ariaExpanded = false;
  const brand = h("a.brand", { href: "#/agents" }, h("img", { src: "console/icon.svg", alt: "" }), "Sova");
  const who = h("div.who", {}, h("strong", {}, owner(session.caller)), h("span.muted", {}, session.admin ? "Administrator" : "Caller"));
  const main = h("main", { tabindex: -1 });
  return [
    h("button.button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    h(
      "header.sidebar",
      {},
      h("div.top", {}, brand, menu),
      h("nav", { "aria-label": "Pages", onclick: () => (menu.ariaExpanded = false) }, links),
      h("div.account", {}, who, themeButton(), iconButton("leave", "Sign out", signOut)),
    ),
    main,
  ];
}

function draw(section, name, page) {
  const { all, one, admin } = SECTIONS.get(section) ?? {};
  if (admin && !session.admin) {
    return [heading(sentence(section)), empty("audit", "For admins only", "Sign in with an admin key to see this.")];
  }
  const home = h("a", { href: "#/agents" }, "Go to the agents");
  return (name ? one : all)?.({ ...page, name }) ?? [heading("Not found"), empty("search", "There is no such page", home)];
}

function route() {
  visit?.abort();
  visit = new AbortController();
  const url = new URL(`sova:/${location.hash.replace(/^#\/*/, "") || "agents"}`);
  const [, section, encoded = ""] = url.pathname.split("/");
  const name = unescaped(encoded);
  const page = { query: Object.fromEntries(url.searchParams), signal: AbortSignal.any([visit.signal, signedIn.signal]) };
  for (const it of root.querySelectorAll("nav a")) it.ariaCurrent = it.hash === `#/${section}` ? "page" : null;
  document.title = [name, SECTIONS.has(section) && sentence(section), "Sova"].filter(Boolean).join(" · ");
  const main = fill(root.querySelector("main"), draw(section, name, page));
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

/** Shows the console if there is a session, and otherwise asks for one. */
async function start(note = "") {
  signedIn?.abort();
  const { signal } = (signedIn = new AbortController());
  for (const it of document.querySelectorAll("dialog")) it.close();
  const { link, csrf } = location.hash.match(ENTRANCE)?.groups ?? {};
  if (link || csrf) history.replaceState(null, "", takeDestination());
  if (link) await signIn({ link }).catch((error) => (note = error.message));
  try {
    await resumeSession(signal, csrf);
  } catch (error) {
    if (signal.aborted) return;
    signedIn.abort();
    document.title = "Sign in · Sova";
    fill(root, error.status === 401 ? signInPage(error.body.sign_in, note, start) : h("main", {}, problem(error)));
    root.querySelector("input")?.focus();
    return;
  }
  if (link && note) toast(note, "bad");
  fill(root, frame(signal));
  route();
}

const banner = document.getElementById("connection");
connection.addEventListener("lost", () => {
  fill(banner, icon("warning"), "Connection lost. What you see may be out of date. Reconnecting…");
});
connection.addEventListener("restored", () => fill(banner));
connection.addEventListener("unauthenticated", () => signedIn.signal.aborted || start("Your session has ended."));
addEventListener("hashchange", () => {
  if (ENTRANCE.test(location.hash)) start();
  else if (!signedIn.signal.aborted && root.querySelector("nav")) route();
});
addEventListener("keydown", (event) => {
  const search = root.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
start();
