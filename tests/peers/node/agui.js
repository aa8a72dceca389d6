// Runs @ag-ui/client for the tests: one order a line in, one result a line out.
//
// An order has `url`, `key` and `thread`. `content` adds a user's message, and `message` any other. `state` replaces
// the thread's, `stopAt` names the event at which Stop is pressed, and the rest are parameters of `runAgent`.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

console.log = console.error;
const threads = new Map();

async function run({ url, key, thread, content, message, state, stopAt, ...parameters }) {
  const name = JSON.stringify([url, key, thread]);
  if (!threads.has(name)) {
    threads.set(name, new HttpAgent({ url, threadId: thread, headers: { Authorization: `Bearer ${key}` } }));
  }
  const agent = threads.get(name);
  if (content || message) agent.addMessage({ id: randomUUID(), ...(message ?? { role: "user", content }) });
  if (state) agent.setState(state);
  const events = [];
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === stopAt) agent.abortRun();
  };
  const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
  return { events, messages: agent.messages, state: agent.state, error };
}

for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(JSON.stringify(await run(JSON.parse(line))) + "\n");
}
