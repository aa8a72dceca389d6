import { change, get, path, session } from "../api.js";
import { answerForm, cancelButton } from "../calls.js";
import { partsOf } from "../content.js";
import { fill, h } from "../dom.js";
import { ago, COUNT_TO, pretty, sentence, tally } from "../format.js";
import * as ui from "../ui.js";

const PAGE = 20;
const MAX_COUNTED = 99;
const PAUSED = ["input-required", "auth-required"];

export async function countWaiting(signal) {
  const totals = PAUSED.map(async (state) => (await get("api/tasks", { signal, query: { state, limit: 1, count_to: MAX_COUNTED + 1 } })).total);
  const held = session.admin && get("api/trust", { signal, query: { limit: MAX_COUNTED + 1 } });
  const undecided = (await held)?.agents?.filter((it) => !it.rejected).length ?? 0;
  const sum = (await Promise.all(totals)).reduce((sum, it) => sum + it, undecided);
  return sum > MAX_COUNTED ? `${MAX_COUNTED}+` : sum || "";
}

function question(task) {
  const asks = task.state === "auth-required" ? "needs authorization" : "asks";
  const who = h("div", {}, h("strong", {}, ui.agentLink(task.agent)), ui.muted(` ${asks} · `, ago(task.updated_at), " · "), ui.taskLink(task.id));
  return h("li.card.stack", {}, who, partsOf(task.task.status.message), h("div.row.spread", {}, answerForm(task), cancelButton(task)));
}

/** Those that want input come first. A cursor is the state's place in PAUSED, then the API's own. */
async function questions(cursor, signal) {
  const [at, own] = [Number(cursor[0] ?? 0), cursor.slice(1)];
  const ask = (state, index) => get("api/tasks", { signal, query: { state, limit: PAGE, count_to: COUNT_TO, cursor: index === at && own } });
  const pages = await Promise.all(PAUSED.map(ask));
  const unfinished = pages.findIndex((it, index) => index >= at && it.cursor);
  const items = pages.slice(at, unfinished < 0 ? undefined : unfinished + 1).flatMap((it) => it.tasks);
  const note = (cursor || unfinished >= 0) && tally(pages[0].total + pages[1].total, "question");
  return { items, cursor: unfinished < 0 ? "" : unfinished + pages[unfinished].cursor, note };
}

/** What is accepted is the version that is shown here, whatever the entry has become since. */
function review(name, signal) {
  return ui.live(signal, 0, async (show) => {
    const found = await get(path`api/trust/${name}`, { signal });
    const decide = (verb, json) => async () => {
      await change("POST", path`api/trust/${name}/${verb}`, { json });
      ui.toast(`The agent ${name} is ${verb}ed`);
    };
    const line = (text) => h(`span.${{ "+": "good", "-": "bad" }[text[0]] ?? "same"}`, {}, text.trimEnd(), "\n");
    const changes = h("pre.diff", { tabindex: 0 }, found.diff.map(line));
    const whole = () => ui.code(pretty(found.description));
    const accept = found.version && ui.action("Accept", decide("accept", { version: found.version }), ".primary");
    show(ui.tabs("Review", { ...(found.diff.length && { Changes: () => changes }), Description: whole }), h("div.row", {}, accept, !found.rejected && ui.action("Reject", decide("reject"), ".danger")));
  });
}

function heldAgent(agent, signal) {
  const area = h("div");
  const ontoggle = (event) => fill(area, event.target.open && review(agent.name, signal));
  const from = agent.owner && ui.muted("from ", ui.owner(agent.owner));
  return h(
    "li.card.stack",
    {},
    h("div.row", {}, h("strong", {}, ui.agentLink(agent.name)), ui.badge(agent.rejected ? "rejected" : "held"), from),
    h("p", {}, sentence(agent.reason)),
    agent.problems.map((it) => ui.notice("warn", sentence(it))),
    h("details", { ontoggle }, h("summary", {}, "Review"), area),
  );
}

export function inboxPage({ signal }) {
  const section = (title, options) => h("section.stack", {}, h("h2", {}, title), ui.paged(signal, options).element);
  const loadHeld = async (cursor, until) => {
    const page = await get("api/trust", { signal: until, query: { limit: PAGE, cursor } });
    return { items: page.agents, cursor: page.cursor };
  };
  return [
    ui.heading("Inbox", "What waits for a person."),
    section("Questions", {
      every: 3000,
      load: questions,
      view: () => ui.list("ul.stack", question),
      nothing: () => ui.empty("inbox", "No questions", "When an agent pauses a task to ask something, it shows here."),
    }),
    session.admin &&
      section("Held agents", {
        every: 5000,
        load: loadHeld,
        view: () => ui.list("ul.stack", (it) => heldAgent(it, signal)),
        nothing: () => ui.empty("audit", "Nothing to review", "Agents that register themselves or are discovered wait here."),
      }),
  ];
}
