// Lists and calls tools with the TypeScript SDK, which checks each result against its tool's output schema.
// Standard input: {command, args, calls: [{name, arguments}]}. Standard output: {tools, results}.
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { command, args, calls } = JSON.parse(readFileSync(0, "utf8"));
const client = new Client({ name: "test", version: "0" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
try {
  const tools = (await client.listTools()).tools.map((tool) => tool.name), results = [];
  for (const call of calls) {
    let reports = 0;
    const result = await client.callTool(call, undefined, { onprogress: () => reports++, resetTimeoutOnProgress: true });
    results.push({ ...result, reports });
  }
  console.log(JSON.stringify({ tools, results }));
} finally {
  await client.close();
}
