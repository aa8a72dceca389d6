import { change, get, parseExactly, path, stream, withQuery } from "../api.js";
import { answerForm, cancelButton, isFinal, isPaused, stateOf } from "../calls.js";
import { Artifacts, partsOf } from "../content.js";
import { fill, h, redraw } from "../dom.js";
import { moment } from "../format.js";
import { timeline } from "../timeline.js";
import * as ui from "../ui.js";
import { took } from "./tasks.js";

const MAX_MESSAGES = 50;
const QUIET_REFRESH = 10_000; // Queueing and hops are no events of the stream, and each read is audited.

function replayButton({ id, dead_letter: { may_have_run: force } }) {
  const replay = async () => {
    const warning = "The agent may have acted on it already, and would then do so twice.";
    if (force && !(await ui.confirmed("Replay this task?", warning, "Replay"))) return;
    const again = await change("POST", withQuery(path`api/tasks/${id}/replay`, { force }));
    location.hash = path`#/tasks/${again.id}`;
  };
  return ui.action("Replay", replay, ".primary");
}

function top(task) {
  const title = h("span.row", {}, "Task", h("span.muted", {}, task.id.slice(-8)), ui.badge(task.state));
  return [
    ui.heading(title, "", !isFinal(task.state) && cancelButton(task), task.dead_letter && replayButton(task)),
    task.dead_letter && ui.notice("warn", "Its message is a dead letter. A replay sends it again, as a new task of its owner's."),
  ];
}

function status({ message, ...task }) {
  const reply = isPaused(task.state) && h("div.row", {}, answerForm(task));
  return (message || reply) && ui.card(isPaused(task.state) ? "Question" : "Status", partsOf(message), reply);
}

function details([task, { parent, peer, remote_id, trace_id }]) {
  const mono = (text) => text && h("span.mono", {}, text);
  return ui.facts([
    ["Agent", ui.agentLink(task.agent)],
    ["Owner", ui.owner(task.owner)],
    ["Slice", task.slice],
    ["Through", peer && `the peer ${peer}`],
    ["Called by", parent && [ui.agentLink(parent.agent), " ", ui.taskLink(parent.id)]],
    ["Created", moment(task.created_at)],
    ["Took", took(task)],
    ["Delivery", task.delivery],
    ["Reason", mono(task.reason)],
    ["Id", mono(task.id)],
    ["Context", mono(task.context)],
    ["Agent's id", mono(remote_id)],
    ["Trace", mono(trace_id)],
  ]);
}

function message(it) {
  return h("li.artifact", {}, h("div.caption", {}, it.role === "ROLE_USER" ? "Caller" : "Agent"), partsOf(it));
}

export function taskPage({ name: id, signal }) {
  const [head, latest, about, course, results] = [h("div.stack"), h("div"), h("div"), h("div.stack"), h("div.stack")];
  const messages = ui.list("ul.divided", message);
  const [said, output] = [ui.card("Messages", messages.element), ui.card("Output", results)];
  const columns = h("div.columns", {}, h("div.stack", {}, latest, ui.card("Timeline", course), said, output), ui.card("Details", about));
  output.hidden = true;
  const artifacts = new Artifacts((it) => {
    output.hidden = false;
    results.append(it);
  });
  const trouble = h("div");
  let view, isStale, events, readAt;

  // A task may be 64 MiB, so it is fetched again only when its stream tells of another state.
  const receive = (event) => {
    artifacts.receive(event);
    readAt = 0;
    const update = event.task ?? event.statusUpdate;
    if (!update) return;
    isStale ||= stateOf(update.status) !== view.state;
    view.task.status = update.status;
  };
  const follow = () => {
    if (isFinal(view.state)) return artifacts.receive(view);
    stream(path`api/tasks/${id}/events`, { signal }, receive).catch((error) => signal.aborted || fill(trouble, ui.problem(error)));
  };
  const page = ui.live(signal, 1000, async (show) => {
    if (!view || isStale) {
      const isFirst = !view;
      [isStale, readAt] = [false, 0];
      view = await get(path`api/tasks/${id}`, { signal, parse: parseExactly });
      if (isFirst) follow();
    }
    if (Date.now() - readAt > QUIET_REFRESH) {
      readAt = Date.now();
      events = await get(path`api/tasks/${id}/timeline`, { signal });
    }
    const { task, updated_at, delivery, ...steady } = view;
    redraw(head, steady, top);
    redraw(latest, { ...steady, message: task.status.message }, status);
    redraw(about, [{ ...steady, updated_at, delivery, context: task.contextId, reason: task.metadata?.sova?.reason }, events], details);
    redraw(course, [events, isFinal(view.state) ? null : Date.now()], timeline);
    const history = task.history ?? [];
    messages.show(history.slice(-MAX_MESSAGES));
    fill(said.querySelector("h2"), history.length > MAX_MESSAGES ? `The last ${MAX_MESSAGES} messages` : "Messages");
    said.hidden = !history.length;
    show(head, trouble, columns);
    return !isFinal(view.state);
  });
  return [ui.backTo("#/tasks", "Tasks"), page];
}
