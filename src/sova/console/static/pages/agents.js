import { get, path, session } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { badge, empty, filtering, heading, muted, paged, searchBox, select, table, tags } from "../ui.js";

const PAGE = 25;
const PROTOCOLS = {
  ...{ "": "Any protocol", a2a: "A2A", mcp: "MCP", openai: "OpenAI-style", agui: "AG-UI", openapi: "OpenAPI" },
  ...{ acp: "ACP", aconp: "AConP", anp: "ANP", agora: "Agora", wot: "WoT", coap: "CoAP" },
};

export const isOpen = (agent) => agent.callable && agent.visibility !== "held";
export const protocolsOf = (agent) => tags(agent.protocols.map((it) => (Object.hasOwn(PROTOCOLS, it) ? PROTOCOLS[it] : it)));
export const trustOf = (agent) => badge(agent.visibility === "held" ? "held" : agent.trust);

/** A page of the directory, or else the best matches for a need. */
export async function findAgents({ q, protocol }, cursor, signal) {
  if (!q && !protocol) {
    const page = await get("api/agents", { signal, query: { limit: PAGE, cursor, hurry: true } });
    return { items: page.agents.map(({ replicas, expires_in, ...steady }) => steady), cursor: page.cursor };
  }
  const found = await get("api/search", { signal, query: { q, protocol, limit: PAGE } });
  const how = found.mode === "keyword" ? "keyword" : "meaning and keyword";
  return { items: found.results, note: `The best matches, by ${how}. Agents that are down are left out.` };
}

export function noAgents({ q, protocol }) {
  if (q || protocol) return empty("search", "No agent matches", "Try fewer or other words.");
  const advice = session.admin ? ["Add one with ", h("code", {}, "sova add URL"), "."] : "None is open to you.";
  return empty("agents", "No agents yet", advice);
}

export function summary(agent, href) {
  const title = agent.title && agent.title !== agent.name && muted(agent.title);
  const name = h("div.line", {}, h("a.name", { href }, agent.name), title);
  const about = agent.description || (agent.problem ? sentence(agent.problem) : "No description");
  return h("div.summary", {}, name, h("p.clamp", {}, about));
}

export function agentsPage({ signal, query }) {
  const columns = {
    Agent: (it) => summary(it, path`#/agents/${it.name}`),
    Speaks: protocolsOf,
    Health: (it) => h("span", { title: it.problem }, badge(it.availability)),
    Trust: trustOf,
  };
  const listing = table({ ...columns, Source: (it) => h("span.source", { title: it.origin }, it.origin) });
  const matches = table({ ...columns, Score: (it) => h("span", { title: it.explanation }, it.score.toFixed(2)) });
  const view = () => (query.q || query.protocol ? matches : listing);
  const load = (cursor, until) => findAgents(query, cursor, until);
  const found = paged(signal, { every: 5000, load, view, nothing: () => noAgents(query) });
  const set = filtering(query, found.restart);
  return [
    heading("Agents", "Everything that you can find and call through this Sova."),
    h(
      "div.filters",
      { role: "search" },
      searchBox("What do you need done?", query.q, set("q")),
      select("Protocol", PROTOCOLS, query.protocol, set("protocol")),
    ),
    found.element,
  ];
}
