// A lamp on node-wot. Its one argument is JSON, with any of `http` and `coap` (ports), `mqtt` (a broker) and `host`.

import coap from "@node-wot/binding-coap";
import http from "@node-wot/binding-http";
import mqtt from "@node-wot/binding-mqtt";
import core from "@node-wot/core";

const { host = "127.0.0.1", ...at } = JSON.parse(process.argv[2]);
core.Helpers.setStaticAddress(host);
const servient = new core.Servient();
if (at.http) servient.addServer(new http.HttpServer({ address: host, port: at.http }));
if (at.coap) servient.addServer(new coap.CoapServer({ address: host, port: at.coap }));
if (at.mqtt) servient.addServer(new mqtt.MqttBrokerServer({ uri: at.mqtt }));

const lamp = await (await servient.start()).produce({
  "@context": "https://www.w3.org/2022/wot/td/v1.1",
  title: "lamp",
  description: "Lights a room.",
  properties: {
    level: { type: "integer", observable: true },
    model: { type: "string", readOnly: true },
    warmth: { type: "string", readOnly: true, uriVariables: { unit: { type: "string" } } },
  },
  actions: {
    fade: { input: { type: "integer" }, output: { type: "integer" } },
    greet: {
      input: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
      output: { type: "object" },
      uriVariables: { times: { type: "integer" } },
    },
    overheat: { input: { type: "number" } },
    where: { output: { type: "string" } },
    fail: {},
  },
  events: { overheated: { data: { type: "number" } } },
});

let level = 0;
const setLevel = async (given) => {
  level = await given.value();
  lamp.emitPropertyChange("level");
  return level;
};
lamp.setPropertyReadHandler("level", async () => level);
lamp.setPropertyWriteHandler("level", setLevel);
lamp.setPropertyReadHandler("model", async () => "L1");
lamp.setPropertyReadHandler("warmth", async (options) => `2700 ${options?.uriVariables?.unit ?? "K"}`);
lamp.setActionHandler("fade", setLevel);
lamp.setActionHandler("greet", async (given, options) => ({
  said: `Hello ${(await given.value()).name}`,
  times: options?.uriVariables?.times ?? 1,
}));
lamp.setActionHandler("overheat", async (given) => lamp.emitEvent("overheated", await given.value()));
lamp.setActionHandler("where", async () => `See ${lamp.getThingDescription().actions.where.forms[0].href}`);
lamp.setActionHandler("fail", async () => {
  throw new Error("The bulb is gone.");
});
await lamp.expose();
