import { get, session } from "../api.js";
import { isFinal } from "../calls.js";
import { h } from "../dom.js";
import { ago, COUNT_TO, date, duration, sentence, tally } from "../format.js";
import { agentLink, badge, empty, filtering, heading, muted, owner, paged, searchBox, select, table, taskLink } from "../ui.js";

const PAGE = 25;
const STATES = ["submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected"];
const FILTERS = { "": "Any state", ...Object.fromEntries(STATES.map((it) => [it, sentence(it.replace("-", " "))])), dead: "Dead letters" };

export const took = (task) => isFinal(task.state) && duration(Math.max(0, date(task.updated_at) - date(task.created_at)) / 1000);

export function tasksPage({ signal, query }) {
  const view = () => table({
    Task: (it) => taskLink(it.id),
    Agent: (it) => agentLink(it.agent),
    State: (it) => h("span.row", {}, badge(it.state), it.dead_letter && badge("dead-letter")),
    ...(session.admin && { Owner: (it) => owner(it.owner) }),
    Slice: (it) => it.slice,
    Took: (it) => took(it) || muted("–"),
    Updated: (it) => ago(it.updated_at),
  });
  const load = async (cursor, until) => {
    const which = query.state === "dead" ? { dead: true } : { state: query.state };
    const page = await get("api/tasks", { signal: until, query: { agent: query.agent, ...which, limit: PAGE, count_to: COUNT_TO, cursor } });
    return { items: page.tasks, cursor: page.cursor, note: tally(page.total, "task") };
  };
  const nothing = () =>
    query.agent || query.state
      ? empty("search", "No task matches", "An agent is matched by its whole name.")
      : empty("tasks", "No tasks yet", "Each call becomes a task. Make one in the ", h("a", { href: "#/playground" }, "playground"), ".");
  const found = paged(signal, { every: 3000, load, view, nothing });
  const set = filtering(query, found.restart);
  return [
    heading("Tasks", `${session.admin ? "Every caller's" : "Your"} calls, latest first.`),
    h("div.filters", { role: "search" }, searchBox("Agent's name", query.agent, set("agent")), select("State", FILTERS, query.state, set("state"))),
    found.element,
  ];
}
