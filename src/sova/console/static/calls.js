// Sending to agents, in A2A 1.0.

import { change, path, withQuery } from "./api.js";
import { h } from "./dom.js";
import { action, confirmed, muted, owner, toast } from "./ui.js";

const MAX_INLINE = 4 * 2 ** 20;
const BLANKS = new Map([["string", ""], ["integer", 0], ["number", 0], ["boolean", false], ["array", []], ["object", {}]]);

export const stateOf = (status) => status.state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");
export const isPaused = (state) => state === "input-required" || state === "auth-required";
export const isFinal = (state) => ["completed", "failed", "canceled", "rejected"].includes(state);
export const cancel = (id) => change("POST", path`api/tasks/${id}/cancel`);

/** What a skill that is a function must be given, and what has a default, for a person to fill in. */
export function blankArguments({ input_schema: { properties, required } }) {
  const wanted = Object.entries(properties ?? {}).filter(([name, it]) => required?.includes?.(name) || it?.default != null);
  return Object.fromEntries(wanted.map(([name, it]) => [name, it?.default ?? it?.enum?.[0] ?? BLANKS.get(it?.type) ?? null]));
}

export function newMessage(parts, more) {
  const messageId = crypto.getRandomValues(new BigUint64Array(2)).join("-"); // randomUUID needs HTTPS.
  return { messageId, role: "ROLE_USER", parts, ...more };
}

/** Gives the task or the bare answer, without waiting for the work. */
export function send(agent, message) {
  const json = { message, configuration: { returnImmediately: true } };
  return change("POST", path`agents/${agent}/message:send`, { json });
}

/** Files go inline while they are small, and are otherwise uploaded. */
export function fileParts(files, signal) {
  const fit = files.reduce((sum, it) => sum + it.size, 0) <= MAX_INLINE;
  const part = async (file) => {
    const about = { filename: file.name, mediaType: file.type || "application/octet-stream" };
    if (fit) return { ...about, raw: await base64(file) };
    const options = { body: file, headers: { "Content-Type": about.mediaType }, signal };
    return { ...about, url: (await change("POST", withQuery("files", { name: file.name }), options)).url };
  };
  return Promise.all(files.map(part));
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export function cancelButton({ id, agent }) {
  const act = async () => {
    if (await confirmed("Cancel this task?", `${agent ?? "The agent"} is asked to stop.`, "Cancel task")) await cancel(id);
  };
  return action("Cancel task", act, ".danger");
}

/** For a paused task. */
export function answerForm({ id, agent, mine, ...task }) {
  if (!mine) return muted("Only ", owner(task.owner), " can answer.");
  const input = h("input", { placeholder: "Your answer", "aria-label": "Your answer", required: true });
  let message;
  const answer = async () => {
    if (!input.reportValidity()) return;
    // The same answer keeps its id, so that a second try after a lost reply is not a second answer.
    if (message?.parts[0].text !== input.value) message = newMessage([{ text: input.value }], { taskId: id });
    await send(agent, message);
    toast("Answer sent");
  };
  const button = action("Answer", answer, ".primary");
  const onsubmit = (event) => {
    event.preventDefault();
    button.click();
  };
  return h("form.answer", { onsubmit }, input, button);
}
