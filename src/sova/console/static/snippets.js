// Programs that call one agent. They read the key from SOVA_KEY, so none holds a secret.

const shell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
// A JSON string is also a string in Python and JavaScript.
const quoted = JSON.stringify;

/** `text` is an example message. It comes from the agent, so it is quoted, and has no control characters. */
export function snippets({ name, url }, example) {
  const text = example.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]+/gu, " ");
  const base = url.slice(0, url.lastIndexOf("/agents/"));
  return {
    curl: `curl ${shell(`${url}/message:send`)} \\
  -H "Authorization: Bearer $SOVA_KEY" \\
  -H "Idempotency-Key: $(date +%s%N)" \\
  -H 'Content-Type: application/json' \\
  -d ${shell(`{"message": {"role": "ROLE_USER", "parts": [{"text": ${quoted(text)}}]}}`)}`,

    Command: `sova call --url ${shell(base)} -- ${shell(name)} ${shell(text)}`,

    Python: `import sova

client = sova.Client(${quoted(base)})
result = client.call(${quoted(name)}, ${quoted(text)})
print(result.question or result.text)`,

    JavaScript: `const response = await fetch(${quoted(`${url}/message:send`)}, {
  method: "POST",
  headers: { Authorization: \`Bearer \${process.env.SOVA_KEY}\`, "Content-Type": "application/json" },
  body: JSON.stringify({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: ${quoted(text)} }] },
  }),
});
console.log(JSON.stringify(await response.json(), null, 2));`,

    OpenAI: `import os

from openai import OpenAI

client = OpenAI(base_url=${quoted(`${base}/v1`)}, api_key=os.environ["SOVA_KEY"])
answer = client.chat.completions.create(
    model=${quoted(name)}, messages=[{"role": "user", "content": ${quoted(text)}}]
)
print(answer.choices[0].message.content)`,

    "MCP host": `{
  "mcpServers": {
    ${quoted(name)}: {
      "type": "http",
      "url": ${quoted(`${url}/mcp`)},
      "headers": { "Authorization": "Bearer \${SOVA_KEY}" }
    }
  }
}`,
  };
}
