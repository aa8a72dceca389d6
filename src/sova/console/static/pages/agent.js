import { get, parseExactly, path, session, withQuery } from "../api.js";
import { fill, h, icon, redraw } from "../dom.js";
import { duration, plural, pretty, sentence } from "../format.js";
import { snippets } from "../snippets.js";
import { backTo, badge, card, code, facts, heading, live, muted, notice, select, table, tabs, tags } from "../ui.js";
import { isOpen, protocolsOf, trustOf } from "./agents.js";

const MAX_SKILLS = 100;

export const skillsOf = async (name, signal) => (await get(path`api/agents/${name}/skills`, { signal, parse: parseExactly })).skills;

function top(agent) {
  const tasks = h("a.button", { href: withQuery("#/tasks", { agent: agent.name }) }, "Tasks");
  const call = h("a.button.primary", { href: path`#/playground/${agent.name}` }, icon("playground"), "Try it");
  const review = session.admin && h("a", { href: "#/inbox" }, "Review it in the inbox.");
  return [
    heading(agent.name, agent.description, tasks, isOpen(agent) && call),
    agent.problem && notice("bad", sentence(agent.problem)),
    agent.visibility === "held" && notice("warn", "Nobody can find or call it until it is accepted. ", review),
    agent.trust_problems?.map((it) => notice("warn", sentence(it))),
  ];
}

function details(agent) {
  const replicas = table({
    Replica: (it) => h("span.mono", {}, it.url),
    State: (it) => (it.breaker_open ? badge("down", "breaker open") : badge({ true: "up", false: "down" }[it.reachable] ?? "unknown")),
    Busy: (it) => it.busy,
  }, agent.replicas ?? []);
  const flatten = ([name, it]) => (it && typeof it === "object" ? Object.entries(it).flatMap(flatten) : [[sentence(name), it]]);
  const known = Object.entries(agent.facts).flatMap(flatten);
  const about = facts([
    ["Health", badge(agent.availability)],
    ["Trust", [trustOf(agent), h("p.muted", {}, agent.trust_reason)]],
    ["Source", agent.origin],
    ["Title", agent.title !== agent.name && agent.title],
    ["Version", agent.version],
    ["Speaks", agent.protocols.length > 0 && protocolsOf(agent)],
    ["Visibility", agent.visibility],
    ["Lease", agent.ttl && duration(agent.ttl)],
    ["Address", h("span.mono", {}, agent.url)],
  ]);
  return [
    card("Details", about),
    known.length > 0 && card("Facts", facts(known)),
    agent.replicas?.length > 0 && replicas.element,
    agent.oddities.length > 0 && card("Oddities in its description", agent.oddities.map((it) => h("p.muted", {}, it))),
  ];
}

function skillList(skills) {
  const item = (it) => h("li", {}, h("div.row", {}, h("strong", {}, it.name || it.id), tags(it.tags)), h("p.muted", {}, it.description));
  const more = skills.length > MAX_SKILLS && muted(`And ${plural(skills.length - MAX_SKILLS, "other")}, in the description.`);
  return card("Skills", h("ul.divided", {}, skills.slice(0, MAX_SKILLS).map(item)), more);
}

function clients(agent, skills) {
  const programs = Object.entries(snippets(agent, skills));
  const panels = Object.fromEntries(programs.map(([label, text]) => [label, () => code(text)]));
  return card(["Call it", muted("with your key in ", h("code", {}, "SOVA_KEY"))], tabs("Client", panels));
}

function description({ name, format: original }, formats, signal) {
  const area = h("div");
  const open = (format) => {
    const parse = format === "original" ? String : (text) => pretty(parseExactly(text));
    const load = () => get(path`api/agents/${name}/description`, { signal, query: { format }, parse });
    fill(area, live(signal, 0, async (show) => show(code(await load()))));
  };
  open("a2a");
  const options = Object.fromEntries([...formats, ...(session.admin && original ? ["original"] : [])].map((it) => [it, it]));
  return card(["Description", select("Format", options, "a2a", open)], area);
}

export function agentPage({ name, signal }) {
  const [head, side, body] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const columns = h("div.columns", {}, body, side);
  let version;
  const page = live(signal, 5000, async (show) => {
    const { expires_in, ...agent } = await get(path`api/agents/${name}`, { signal });
    redraw(head, agent, top);
    redraw(side, agent, details);
    const current = JSON.stringify([agent.format, agent.version, agent.title, agent.skills, isOpen(agent)]);
    if (version !== current) {
      const [skills, { formats }] = await Promise.all([skillsOf(name, signal), get("api/formats", { signal })]);
      version = current;
      const hasAnswered = agent.format || agent.title; // A function or a role has a description, but in no format.
      fill(body, skills.length > 0 && skillList(skills), isOpen(agent) && clients(agent, skills), hasAnswered && description(agent, formats, signal));
    }
    show(head, columns);
  });
  return [backTo("#/agents", "Agents"), page];
}
