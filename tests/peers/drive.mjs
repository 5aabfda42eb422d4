// Runs steps with one of the official TypeScript clients, and prints what each gave.
//
//   node drive.mjs < {"sdk": "v1" | "v2" | "v2-modern", "url", "key", "steps": [[method, params]]}
import { json } from "node:stream/consumers";

const { sdk, url, key, steps, capabilities = {}, answers = {} } = await json(process.stdin);

async function connect() {
  const info = { name: "drive", version: "1" };
  const http = { requestInit: { headers: { authorization: `Bearer ${key}` } } };
  if (sdk === "v1") {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const web = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const client = new Client(info, { capabilities });
    client.fallbackRequestHandler = async (request) => answers[request.method];
    await client.connect(new web.StreamableHTTPClientTransport(new URL(url), http));
    return client;
  }
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const mode = sdk === "v2-modern" ? { pin: "2026-07-28" } : "legacy";
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  for (const [method, answer] of Object.entries(answers)) {
    client.setRequestHandler(method, async () => answer);
  }
  await client.connect(new StreamableHTTPClientTransport(new URL(url), http));
  return client;
}

const client = await connect();
const outcomes = [];
for (const [method, params] of steps) {
  outcomes.push(await client[method](params).catch((error) => ({ thrown: String(error) })));
}
await client.close();
console.log(JSON.stringify(outcomes));
