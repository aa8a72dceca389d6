import { connection, get, parseExactly, path, stream } from "../api.js";
import { blankArguments, cancel, fileParts, isFinal, isPaused, newMessage, stateOf } from "../calls.js";
import { Artifacts, partsOf } from "../content.js";
import { fill, h, icon } from "../dom.js";
import { duration, pretty } from "../format.js";
import * as ui from "../ui.js";
import { skillsOf } from "./agent.js";
import { findAgents, isOpen, noAgents, summary } from "./agents.js";

export function chooserPage({ signal, query }) {
  const choice = (it) => h("li.card", {}, summary(it, path`#/playground/${it.name}`), ui.badge(it.availability));
  const load = async (cursor, until) => {
    const page = await findAgents(query, cursor, until);
    return { ...page, items: page.items.filter(isOpen) };
  };
  const found = ui.paged(signal, { every: 5000, load, view: () => ui.list("ul.choices", choice), nothing: () => noAgents(query) });
  return [
    ui.heading("Playground", "Choose an agent to talk to. Each call is a real task, in your name."),
    h("div.filters", { role: "search" }, ui.searchBox("What do you need done?", query.q, ui.filtering(query, found.restart)("q"))),
    found.element,
  ];
}

/** One context with an agent: what was said, and the task that is under way. */
class Conversation {
  element = h("div.transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  /** `{id, state}` of the latest task. */
  task = {};
  #context;
  #artifacts;
  #seen = new Set();
  #reply;
  #footer;
  #following;

  constructor(agent, signal, onchange) {
    Object.assign(this, { agent, signal, onchange });
  }

  async say(parts, shown, metadata) {
    const taskId = isPaused(this.task.state) ? this.task.id : undefined;
    const before = taskId ? this.task : {};
    if (!taskId) this.#artifacts = new Artifacts((it) => this.#reply.append(it));
    this.#following?.abort();
    const signal = AbortSignal.any([this.signal, (this.#following = new AbortController()).signal]);
    if (taskId) fill(this.#footer);
    [this.#reply, this.#footer] = [h("div.parts"), h("div.footer")];
    this.element.append(h("div.said", {}, partsOf({ parts: shown })), h("div.reply", {}, this.#reply, this.#footer));
    this.began = performance.now();
    this.#enter({ id: taskId, state: "submitted" });
    this.element.scrollTop = this.element.scrollHeight;
    const json = { message: newMessage(parts, { taskId, contextId: this.#context, metadata }) };
    const receive = (event) => this.#stayingAtEnd(() => this.#receive(event));
    try {
      await stream(path`agents/${this.agent}/message:stream`, { json, signal }, receive);
      // It has asked, or waits in a mailbox. Either may end by something that is done elsewhere.
      if (!isFinal(this.task.state)) await stream(path`api/tasks/${this.task.id}/events`, { signal }, receive);
    } catch (error) {
      if (signal.aborted) return;
      this.task = before;
      this.#stayingAtEnd(() => fill(this.#footer, ui.problem(error)));
      this.onchange();
    }
  }

  #receive(event) {
    const update = event.task ?? event.statusUpdate ?? event.artifactUpdate ?? event.message;
    this.#context = update.contextId ?? this.#context;
    this.#artifacts.receive(event);
    if (event.message) {
      this.#reply.append(partsOf(event.message));
      this.#enter({ id: update.taskId, state: "completed" });
    }
    if (!update.status) return;
    const [state, { message }] = [stateOf(update.status), update.status];
    const isSettled = isFinal(state) || isPaused(state);
    if (message && isSettled && !this.#seen.has(JSON.stringify(message))) {
      this.#seen.add(JSON.stringify(message));
      this.#reply.append(h(`div.word.${ui.toneOf(state)}`, {}, partsOf(message)));
    }
    const progress = !isSettled && message?.parts.map((it) => it.text).join(" ");
    this.#enter({ id: update.id ?? update.taskId, state }, isSettled ? duration((performance.now() - this.began) / 1000) : progress);
    if (isSettled) connection.dispatchEvent(new Event("changed"));
  }

  #enter(task, remark) {
    this.task = task;
    const timeline = task.id && h("a", { href: path`#/tasks/${task.id}` }, "Timeline");
    fill(this.#footer, ui.badge(task.state), remark && ui.muted(remark), timeline);
    this.onchange();
  }

  #stayingAtEnd(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    change();
    if (scrollHeight - scrollTop - clientHeight < 80) this.element.scrollTop = this.element.scrollHeight;
  }
}

function attachments() {
  const [element, files] = [h("div.row"), new Set()];
  const add = (file) => {
    const remove = () => files.delete(file) && chip.remove();
    const chip = h("span.chip", {}, icon("file"), h("span", {}, file.name), ui.iconButton("close", `Remove ${file.name}`, remove));
    files.add(file);
    element.append(chip);
  };
  const onchange = () => {
    [...picker.files].forEach(add);
    picker.value = "";
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const clear = () => {
    files.clear();
    fill(element);
  };
  return { element, files, clear, controls: [picker, ui.iconButton("attach", "Attach files", () => picker.click())] };
}

function dataPart(text) {
  try {
    return { data: parseExactly(text) };
  } catch (error) {
    throw new Error(`That is not JSON; mend it, or untick JSON to send it as text. ${error.message}`);
  }
}

function chat(agent, skills, signal) {
  const attached = attachments();
  const input = h("textarea", { rows: 1, "aria-label": "Message" });
  const asData = h("input", { type: "checkbox" });
  const stop = ui.action("Cancel task", () => cancel(talk.task.id), ".danger.small");
  const submit = ui.action([icon("send"), "Send"], send, ".primary.small");
  const talk = new Conversation(agent.name, signal, refresh);
  let skill = "";

  function refresh() {
    const { id, state = "completed" } = talk.task;
    submit.disabled = !isFinal(state) && !isPaused(state);
    stop.hidden = !id || isFinal(state);
    input.placeholder = isPaused(state) ? "Your answer" : `Message ${agent.name}`;
  }

  async function send() {
    const [text, files] = [input.value, [...attached.files]];
    if (!text.trim() && !files.length) return input.focus();
    const words = text.trim() ? [asData.checked ? dataPart(text) : { text }] : [];
    const parts = [...words, ...(await fileParts(files, signal))];
    const shown = [...words, ...files.map((blob) => ({ blob, filename: blob.name, mediaType: blob.type }))];
    input.value = "";
    input.focus();
    attached.clear();
    welcome.remove();
    talk.say(parts, shown, skill && !isPaused(talk.task.state) ? { skill } : undefined);
  }

  function type(text) {
    input.value = text;
    input.focus();
  }

  function chooseSkill(id) {
    skill = id;
    const chosen = skills.find((it) => it.id === id);
    asData.checked = Boolean(chosen?.input_schema);
    if (asData.checked) type(pretty(blankArguments(chosen)));
  }

  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit.click();
  });
  const example = (text) => h("button.button.small.example", { onclick: () => type(text) }, h("span", {}, text));
  const examples = skills.flatMap((it) => it.examples).slice(0, 4).map(example);
  const welcome = ui.empty("playground", agent.title || agent.name, agent.description);
  welcome.append(h("div.row", {}, examples));
  talk.element.append(welcome);
  const options = Object.fromEntries([["", "Any skill"], ...skills.map((it) => [it.id, it.name || it.id])]);
  const hasChoice = skills.length > 1 || skills[0]?.input_schema;
  const tools = [attached.controls, hasChoice && ui.select("Skill", options, "", chooseSkill), h("label.check", {}, asData, "JSON")];
  refresh();
  const composer = h("div.composer", {}, attached.element, input, h("div.row", {}, tools, h("div.row.end", {}, stop, submit)));
  return h("div.chat", {}, talk.element, composer);
}

export function playgroundPage({ name, signal }) {
  const area = h("div");
  let left;
  const begin = () => {
    left?.abort();
    const until = AbortSignal.any([signal, (left = new AbortController()).signal]);
    const load = async (show) => {
      const [agent, skills] = await Promise.all([get(path`api/agents/${name}`, { signal: until }), skillsOf(name, until)]);
      show(chat(agent, skills, until));
      area.querySelector("textarea").focus();
    };
    fill(area, ui.live(until, 0, load));
  };
  begin();
  const about = h("a.button", { href: path`#/agents/${name}` }, "About");
  return [ui.backTo("#/playground", "Playground"), ui.heading(name, "", about, ui.action("New conversation", begin)), area];
}
