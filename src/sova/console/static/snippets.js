// Programs that call one agent. They read the key from SOVA_KEY, so none holds a secret.

import { blankArguments } from "./calls.js";

const shell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
// A JSON string is also a string in Python and JavaScript.
const quoted = JSON.stringify;

/** Text that the agent will take. It comes from the agent, so it is always quoted, and has no control characters. */
function example(skills) {
  const [first] = skills;
  const onlyFunctions = first && skills.every((it) => it.input_schema);
  const text = onlyFunctions
    ? quoted({ skill: first.id, arguments: blankArguments(first) })
    : (skills.flatMap((it) => it.examples)[0] ?? "Hello");
  return text.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]+/gu, " ");
}

function curl(url, body, ...headers) {
  const lines = ['"Authorization: Bearer $SOVA_KEY"', "'Content-Type: application/json'", ...headers].map((it) => `-H ${it}`);
  return [`curl ${shell(url)}`, ...lines, `-d ${shell(quoted(body))}`].join(" \\\n  ");
}

export function snippets({ name, url }, skills) {
  const text = example(skills);
  const base = url.slice(0, url.lastIndexOf("/agents/"));
  const talk = skills.some((it) => it.id === "talk") ? "sova.talk" : "talk";
  return {
    A2A: curl(`${url}/message:send`, { message: { role: "ROLE_USER", parts: [{ text }] } }, '"Idempotency-Key: $(date +%s)-$RANDOM"'),

    CLI: `sova call --url ${shell(base)} -- ${shell(name)} ${shell(text)}`,

    Python: `import sova

client = sova.Client(${quoted(base)})
result = client.call(${quoted(name)}, ${quoted(text)})
print(result.question or result.text or result.data)`,

    JavaScript: `const response = await fetch(${quoted(`${url}/message:send`)}, {
  method: "POST",
  headers: { Authorization: \`Bearer \${process.env.SOVA_KEY}\`, "Content-Type": "application/json" },
  body: JSON.stringify({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: ${quoted(text)} }] },
  }),
});
console.log(JSON.stringify(await response.json(), null, 2));`,

    MCP: `{
  "mcpServers": {
    ${quoted(name)}: {
      "type": "http",
      "url": ${quoted(`${url}/mcp`)},
      "headers": { "Authorization": "Bearer \${SOVA_KEY}" }
    }
  }
}`,

    OpenAI: `import os

from openai import OpenAI

client = OpenAI(base_url=${quoted(`${base}/v1`)}, api_key=os.environ["SOVA_KEY"])
answer = client.chat.completions.create(
    model=${quoted(name)}, messages=[{"role": "user", "content": ${quoted(text)}}]
)
print(answer.choices[0].message.content)`,

    "AG-UI": `import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({
  url: ${quoted(`${url}/agui`)},
  headers: { Authorization: \`Bearer \${process.env.SOVA_KEY}\` },
});
agent.addMessage({ id: crypto.randomUUID(), role: "user", content: ${quoted(text)} });
const { newMessages } = await agent.runAgent();
console.log(newMessages.at(-1).content);`,

    ACP: curl(`${url}/acp/runs`, { agent_name: name, input: [{ role: "user", parts: [{ content: text }] }] }),
    AConP: curl(`${url}/aconp/runs/wait`, { input: { text } }),
    ANP: curl(`${url}/anp`, { jsonrpc: "2.0", id: 1, method: talk, params: { text } }),
    Agora: curl(`${url}/agora`, { protocolHash: null, protocolSources: [], body: text }),
    WoT: curl(`${url}/wot/actions/${talk}`, { text }),
  };
}
