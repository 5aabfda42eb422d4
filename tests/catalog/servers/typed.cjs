// A server on the TypeScript SDK whose tool says what it was given.
// Its arguments are the folder that has node_modules, and `v3` or `v4` for the version of Zod.
const load = require("node:module").createRequire(`${process.argv[2]}/`);
const { McpServer } = load("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = load("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = load(`zod/${process.argv[3]}`);

const shape = {
  count: z.coerce.number().int(),
  ratio: z.coerce.number(),
  flag: z.boolean(),
  text: z.string(),
  numbers: z.array(z.number()),
  pet: z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("cat"), lives: z.number() }),
    z.object({ kind: z.literal("dog"), lives: z.string() }),
  ]),
  word: z.string().regex(/^\w+$/),
  lower: z.string().regex(/^[a-z]+$/i),
  lines: z.string().regex(/^a.b$/s),
  two: z.string().regex(/^.{2}$/),
  short: z.string().trim().max(2),
  long: z.string().min(2),
  step: z.number().multipleOf(0.1),
  small: z.number().max(10),
  "filter[id]": z.number(),
};
const inputSchema = Object.fromEntries(Object.entries(shape).map(([k, v]) => [k, v.optional()]));
inputSchema.fallback = z.number().catch(7);

const server = new McpServer({ name: "typed", version: "1" });
server.registerTool("take", { inputSchema }, (given) => ({
  content: [{ type: "text", text: JSON.stringify(given) }],
}));
server.connect(new StdioServerTransport());
