// Runs node-wot as a consumer for the tests: one order a line in, one result a line out.
//
// An order has a Thing Description `td`, a `key`, and the method to call: `op`, `name` and `value`. `form` picks the
// first form that has those words in it. A subscription's result is its number, and `heard` gives what it has brought.

import { createInterface } from "node:readline";
import coap from "@node-wot/binding-coap";
import http from "@node-wot/binding-http";
import mqtt from "@node-wot/binding-mqtt";
import core from "@node-wot/core";

console.log = console.error;
const KINDS = { Action: "actions", Property: "properties", Event: "events" };
const subscriptions = [];

async function run({ td, key, op, name, value, form = [], uriVariables }) {
  if (op === "heard") return subscriptions[value].heard;
  if (op === "stop") return subscriptions[value].subscription.stop();
  const servient = new core.Servient();
  for (const it of [http.HttpClientFactory, coap.CoapClientFactory, mqtt.MqttClientFactory]) {
    servient.addClientFactory(new it());
  }
  servient.addCredentials({ [td.id]: { token: key } });
  const thing = await (await servient.start()).consume(td);
  const forms = td[KINDS[op.match(/[A-Z].*/)[0]]][name].forms;
  const fits = (it) => form.every((words) => JSON.stringify(it).includes(words));
  const options = { uriVariables, formIndex: form.length ? forms.findIndex(fits) : undefined };
  if (op === "writeProperty") return thing.writeProperty(name, value, options);
  if (op === "readProperty") return (await thing.readProperty(name, options)).value();
  if (op === "invokeAction") {
    const output = await thing.invokeAction(name, value, options);
    return form.includes("mqtt:") ? null : output.value();
  }
  const heard = [];
  const hear = (output) => output.value().then((it) => heard.push(it), console.error);
  return subscriptions.push({ heard, subscription: await thing[op](name, hear, console.error, options) }) - 1;
}

for await (const line of createInterface({ input: process.stdin })) {
  const result = await run(JSON.parse(line)).then(
    (value) => ({ value: value ?? null }),
    (error) => ({ error: String(error) }),
  );
  process.stdout.write(JSON.stringify(result) + "\n");
}
