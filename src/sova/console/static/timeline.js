// A task's course: bars for where its time went, and then each event.

import { path } from "./api.js";
import { isPaused } from "./calls.js";
import { h } from "./dom.js";
import { count, date, duration, plural, sentence } from "./format.js";
import { muted, toneOf } from "./ui.js";

const QUEUED = ["Queued", "plain"];
const MAILED = ["In the mailbox", "plain"];
const WORKING = ["At the agent", "busy"];
const PAUSED = ["Waiting for an answer", "warn"];
/** For each kind of event, what to call it and the phase that it begins. */
const KINDS = {
  message: ["Message received", QUEUED],
  queued: ["Queued for a seat", QUEUED],
  mailed: ["Put in the mailbox", MAILED],
  dispatched: ["Sent to the agent", WORKING],
  undelivered: ["Not delivered", QUEUED],
  unconfirmed: ["Delivery not confirmed", MAILED],
  accepted: ["Accepted by the agent"],
  detached: ["The agent went away", ["Agent away", "plain"]],
  reattached: ["The agent came back", WORKING],
  artifact: ["Output"],
};

function phaseAfter(event, before) {
  if (event.kind !== "status") return KINDS[event.kind]?.[1] ?? before;
  return isPaused(event.state) ? PAUSED : before === PAUSED ? WORKING : before;
}

/** Each phase with its stretches, as pairs of times. */
function phases(events, end) {
  const found = new Map();
  let phase;
  events.forEach((event, at) => {
    phase = phaseAfter(event, phase) ?? QUEUED;
    const [from, to] = [+date(event.at), at + 1 < events.length ? +date(events[at + 1].at) : end];
    const stretches = found.get(phase) ?? found.set(phase, []).get(phase);
    if (stretches.at(-1)?.[1] === from) stretches.at(-1)[1] = to;
    else stretches.push([from, to]);
  });
  return [...found].map(([[label, tone], stretches]) => ({ label, tone, stretches }));
}

function hop({ id, agent, state, created_at, updated_at }, end) {
  const name = `↳ ${agent ?? "another agent"}`;
  const tone = toneOf(state);
  const stretches = [[+date(created_at), ["busy", "warn"].includes(tone) ? end : +date(updated_at)]];
  return { label: id ? h("a", { href: path`#/tasks/${id}`, title: state }, name) : name, tone, stretches };
}

function bars(rows, start) {
  const whole = Math.max(1, ...rows.map((it) => it.stretches.at(-1)[1] - start));
  const share = (time) => `${(100 * Math.max(0, time)) / whole}%`;
  const bar = ([from, to]) => h("i", { "--start": share(from - start), "--length": share(to - from) });
  const row = ({ label, tone, stretches }) => {
    const total = stretches.reduce((sum, [from, to]) => sum + Math.max(0, to - from), 0);
    return h("li", {}, h("span", {}, label), h(`div.track.${tone}`, {}, stretches.map(bar)), h("span", {}, duration(total / 1000)));
  };
  return h("ul.phases", {}, rows.map(row));
}

function entry(event, start) {
  const { at, kind, state, detail, replica } = event;
  const known = kind === "omitted" ? `${count(event.count)} events are left out` : KINDS[kind]?.[0];
  const chunks = kind === "artifact" && event.count > 1 && `in ${plural(event.count, "chunk")}`;
  // A function or a command has only a scheme for an address.
  const remark = muted([detail, chunks, replica && !replica.endsWith(":") && `at ${replica}`].filter(Boolean).join(" "));
  const words = h(`div.${toneOf(state)}`, {}, known ?? sentence((state ?? kind).replace("-", " ")), " ", remark);
  return h("li", {}, h("span", {}, at && `+${duration(Math.max(0, date(at) - start) / 1000)}`), words);
}

/** `now` is null once the task has finished. */
export function timeline([{ events, children, more_children }, now]) {
  const timed = events.filter((it) => it.at);
  const start = +date(timed[0]?.at);
  const end = Math.max(now ?? 0, date(timed.at(-1)?.at));
  return [
    timed.length > 0 && bars([...phases(timed, end), ...children.map((it) => hop(it, end))], start),
    more_children && muted(`Only the first ${children.length} of its calls are shown.`),
    h("ol.events", {}, events.map((it) => entry(it, start))),
  ];
}
