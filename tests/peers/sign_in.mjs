// One of the official TypeScript clients, from a bare 401 to a tool call. It prints the URL at
// which to sign in, reads the URL at which that ended, and prints the call's result.
//
//   node sign_in.mjs v1|v2 URL REDIRECT_URI TOOL
import { createInterface } from "node:readline";

const [sdk, url, redirectUrl, name] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  sdk === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  redirectToAuthorization: (address) => console.log(String(address)),
};
for (const item of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[item] = () => kept[item];
  authProvider[`save${item[0].toUpperCase()}${item.slice(1)}`] = (value) => void (kept[item] = value);
}

const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const first = transport();
await new Client({ name: "test", version: "1" }).connect(first).catch((error) => {
  if (!/unauthorized/i.test(error.name + error.message)) throw error;
});
for await (const line of createInterface({ input: process.stdin })) {
  const answer = new URL(line).searchParams;
  await first.finishAuth(sdk === "v1" ? answer.get("code") : answer);
  break;
}
const client = new Client({ name: "test", version: "1" });
await client.connect(transport());
console.log(JSON.stringify(await client.callTool({ name, arguments: {} })));
await client.close();
