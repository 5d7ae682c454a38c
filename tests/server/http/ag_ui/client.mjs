// Drives the real AG-UI client: one JSON command per input line, and one JSON report per output line.
import { createInterface } from "node:readline";
import { HttpAgent, verifyEvents } from "@ag-ui/client";
import { EventSchema } from "@ag-ui/core/schemas";
import { from, lastValueFrom, toArray } from "rxjs";

const agents = new Map();
const warnings = [];
console.warn = (...values) => warnings.push(values.join(" "));
console.error = () => {};

async function checkEvents(events) {
  events.forEach((event) => EventSchema.parse(event));
  await lastValueFrom(from(events).pipe(verifyEvents(), toArray()));
}

async function runAgent({ url, threadId, headers, content, abortAt, ...parameters }) {
  const agent = agents.get(threadId) ?? new HttpAgent({ url, threadId });
  agents.set(threadId, agent);
  agent.url = url;
  agent.headers = headers ?? {};
  if (content !== undefined) {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  }
  const events = [];
  const subscriber = {
    onEvent({ event }) {
      events.push(event);
      if (event.type === "CUSTOM" && event.name === abortAt) {
        agent.abortRun();
      }
    },
  };
  const report = {};
  try {
    report.result = (await agent.runAgent(parameters, subscriber)).result;
    await checkEvents(events);
  } catch (error) {
    report.error = String(error);
  }
  const { messages, state, pendingInterrupts: interrupts } = agent;
  return { ...report, events, messages, state, interrupts, warnings: warnings.splice(0) };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await runAgent(JSON.parse(line))));
}
