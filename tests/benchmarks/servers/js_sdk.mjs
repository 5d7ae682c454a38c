// The official JavaScript SDK on express, running the agent of script.py: node js_sdk.mjs PORT
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";
import { TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

const port = Number(process.argv[2]);
const waitingStreams = [];

async function execute({ taskId, contextId, userMessage }, bus) {
  const text = userMessage.parts[0].content.value;
  const buildStatus = (state) => ({ state, timestamp: new Date().toISOString() });
  const setState = (state) => {
    bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: buildStatus(state) }));
  };
  const writeChunk = (value, append) => {
    const artifact = { artifactId: "answer", parts: [{ content: { $case: "text", value } }] };
    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
  };
  const submitted = buildStatus(TaskState.TASK_STATE_SUBMITTED);
  bus.publish(AgentEvent.task({ id: taskId, contextId, status: submitted, history: [userMessage], artifacts: [] }));
  setState(TaskState.TASK_STATE_WORKING);
  const [command, count, interval, ...flags] = text.split(" ");
  if (command === "start") waitingStreams.shift()();
  if (command === "stream") {
    if (flags.includes("wait")) await new Promise((resolve) => waitingStreams.push(resolve));
    for (let index = 0; index < Number(count); index++) {
      writeChunk(flags.includes("timestamps") ? `${process.hrtime.bigint()} ` : `word${index} `, index > 0);
      await (Number(interval) > 0 ? setTimeout(interval * 1000) : setImmediate());
    }
  } else writeChunk(text, false);
  setState(TaskState.TASK_STATE_COMPLETED);
  bus.finished();
}

const card = {
  name: "Bench",
  capabilities: { streaming: true, extensions: [] },
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
};
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute });
const app = express().use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.listen(port, "127.0.0.1", 2048).keepAliveTimeout = 600_000;

for await (const _ of createInterface({ input: process.stdin })) {
  const { user, system } = process.cpuUsage();
  console.log(JSON.stringify({ cpu_seconds: (user + system) / 1e6 }));
}
process.exit();
