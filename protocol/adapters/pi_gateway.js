// A Pi extension that offers the skill gateway's tools, and its instructions, as an MCP client would.

async function ask(method, params, signal) {
  const response = await fetch(process.env.HARNESS_MCP_URL, {
    method: "POST",
    headers: {
      Authorization: `Bearer ${process.env.HARNESS_MCP_TOKEN}`,
      Accept: "application/json, text/event-stream",
      "Content-Type": "application/json",
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal,
  }).catch((error) => {
    throw new Error(`cannot reach the skill gateway: ${error.cause?.message ?? error.message}`);
  });
  if (!response.ok) throw new Error(`the skill gateway answered ${response.status}`);
  const { result, error } = await response.json();
  if (error) throw new Error(error.message);
  return result;
}

export default async function (pi) {
  const clientInfo = { name: "pi", version: "1" };
  const { instructions } = await ask("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
  const { tools } = await ask("tools/list", {});
  for (const { name, description, inputSchema } of tools) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters: inputSchema,
      async execute(_id, given, signal) {
        const { content, isError } = await ask("tools/call", { name, arguments: given }, signal);
        if (isError) throw new Error(content.map((part) => part.text).join("\n"));
        return { content, details: {} };
      },
    });
  }
  if (instructions) {
    pi.on("before_agent_start", (event) => ({ systemPrompt: `${event.systemPrompt}\n\n${instructions}` }));
  }
}
