import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { asText, count, moment, sentence } from "../format.js";
import * as ui from "../ui.js";

const PAGE = 50;
const EVENTS = ["allowed", "denied", "refused", "change", "key", "grant", "session", "system", "trust", "guard", "quarantine"];

function particulars({ reason, detail = {} }) {
  const pair = ([name, it]) => h("span", {}, ui.muted(name, " "), name === "task" ? ui.taskLink(it) : [it].flat().map(asText).join(", "));
  return h("div.particulars", {}, reason && h("span", {}, ui.prose(reason)), Object.entries(detail).filter(([, it]) => String(it)).map(pair));
}

export function auditPage({ signal, query }) {
  const view = () => ui.table({
    Time: (it) => moment(it.at),
    Event: (it) => ui.badge(it.event),
    Caller: (it) => it.caller && ui.owner(it.caller),
    Action: (it) => it.action,
    Agent: (it) => it.agent,
    Details: particulars,
  });
  const load = async (cursor, until) => {
    const { event, caller, agent } = query;
    const page = await get("api/audit", { signal: until, query: { event, caller, agent, limit: PAGE, cursor } });
    return { items: page.entries, cursor: page.cursor };
  };
  // A filter can make Sova read much of the log, so this list does not refresh by itself.
  const found = ui.paged(signal, { every: 0, load, view, nothing: () => ui.empty("audit", "No entry matches", "Try another filter.") });
  const set = ui.filtering(query, found.restart);
  const verdict = h("div", { role: "status" });
  const verify = async () => {
    const { problem, entries, head } = await get("api/audit/verification", { signal, patient: true });
    const whole = h("div.notice.good", {}, h("div", {}, `The log is whole: ${count(entries)} entries, up to `, h("span.mono", {}, head)));
    fill(verdict, problem ? ui.notice("bad", sentence(problem)) : whole);
  };
  const events = Object.fromEntries([["", "Any event"], ...EVENTS.map((it) => [it, sentence(it)])]);
  return [
    ui.heading("Audit", "Every decision and change, latest first.", ui.action("Refresh", found.restart), ui.action("Verify the log", verify)),
    verdict,
    h(
      "div.filters",
      { role: "search" },
      ui.searchBox("Caller, as key/NAME", query.caller, set("caller")),
      ui.searchBox("Agent's name", query.agent, set("agent")),
      ui.select("Event", events, query.event, set("event")),
    ),
    found.element,
  ];
}
