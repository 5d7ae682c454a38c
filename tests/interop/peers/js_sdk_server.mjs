// The agents of hosting.py on @a2a-js/sdk, on its three bindings: node js_sdk_server.mjs DESCRIPTOR PRIVATE_JWK
import { createPrivateKey, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import {
  AgentCard,
  generateAgentCardSignature,
  Message,
  Part,
  Task,
  TaskArtifactUpdateEvent,
  TaskStatusUpdateEvent,
} from "@a2a-js/sdk";
import {
  AgentEvent,
  DefaultPushNotificationSender,
  DefaultRequestHandler,
  InMemoryPushNotificationStore,
  InMemoryTaskStore,
} from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

console.error = console.warn = console.info = () => {}; // The SDK logs every error that the tests provoke.

const grpcServers = {
  "/agent": await createGrpcServer(),
  "/polled": await createGrpcServer(),
  "/private": await createGrpcServer([requireGrpcBearerToken]),
};
const server = createServer({ keepAliveTimeout: 600_000 }).listen({ fd: Number(process.argv[2]) });
await once(server, "listening");
const baseUrl = `http://127.0.0.1:${server.address().port}`;
const privateKey = createPrivateKey({ key: JSON.parse(process.argv[3]), format: "jwk" });
const signCardJson = generateAgentCardSignature(privateKey, { alg: "ES256", kid: "peer", typ: "JOSE" });
const releaseSignals = new Map();
const heldTaskIds = [];
const contextIds = new Map();

function getReleaseSignal(taskId) {
  return releaseSignals.getOrInsertComputed(taskId, () => Promise.withResolvers());
}

// Given a typed card, the SDK's signer omits securitySchemes from the payload, so it gets the JSON form.
async function signCard(card) {
  const { signatures } = await signCardJson(AgentCard.toJSON(card));
  return { ...card, signatures };
}

function buildMessage(text) {
  return { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
}

function createPublisher(bus, taskId) {
  const ids = { taskId, contextId: contextIds.get(taskId) };
  return {
    setState(state, text) {
      const message = text && buildMessage(text);
      const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status })));
    },
    addArtifact(parts, artifactId = randomUUID(), append = false) {
      const update = { ...ids, artifact: { artifactId, parts }, append };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(update)));
    },
  };
}

async function runCommand(publisher, taskId, [{ text }, ...otherParts]) {
  const [command, count] = text.split(" ");
  publisher.setState("WORKING", "starting");
  switch (command) {
    case "ask":
      publisher.addArtifact([{ text: "before " }]);
      return publisher.setState("INPUT_REQUIRED", "Which?");
    case "fail":
      return publisher.setState("FAILED", "no luck");
    case "crash":
      throw new Error("crashed");
    case "echo":
      publisher.addArtifact(otherParts);
      break;
    case "hold":
      heldTaskIds.push(taskId);
      publisher.addArtifact([{ text: "one " }], "answer");
      await getReleaseSignal(taskId).promise;
      publisher.addArtifact([{ text: "two " }], "answer", true);
      break;
    default:
      for (let index = 0; index < Number(count); index++) {
        publisher.addArtifact([{ text: `${index}é ` }], "answer", index > 0);
        await setTimeout(2);
      }
  }
  publisher.setState("COMPLETED");
}

const executor = {
  async execute({ taskId, contextId, userMessage, task }, bus) {
    const parts = userMessage.parts.map(Part.toJSON);
    contextIds.set(taskId, contextId);
    const publisher = createPublisher(bus, taskId);
    if (parts[0].text === "reply") {
      bus.publish(AgentEvent.message(Message.fromJSON(buildMessage("directly"))));
    } else if (task) {
      bus.publish(AgentEvent.task(task));
      publisher.setState("WORKING");
      publisher.addArtifact([{ text: `got ${parts[0].text}` }]);
      publisher.setState("COMPLETED");
    } else {
      const newTask = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
      bus.publish(AgentEvent.task({ ...newTask, history: [userMessage] }));
      await runCommand(publisher, taskId, parts);
    }
  },
  async cancelTask(taskId, bus) {
    createPublisher(bus, taskId).setState("CANCELED");
  },
};

function buildCard(path, name, streaming) {
  return AgentCard.fromJSON({
    name,
    description: "Un agent d'été",
    version: "1",
    supportedInterfaces: [
      { url: `${baseUrl}${path}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
      { url: `${baseUrl}${path}/rest`, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
      { url: grpcServers[path].address, protocolBinding: "GRPC", protocolVersion: "1.0" },
    ],
    capabilities: { streaming, pushNotifications: true, extendedAgentCard: true },
    defaultInputModes: ["*/*"],
    defaultOutputModes: ["*/*"],
    skills: [{ id: "act", name: "Act", description: "Acts", tags: ["test"] }],
    securitySchemes: { bearer: { httpAuthSecurityScheme: { scheme: "bearer" } } },
    securityRequirements: [{ schemes: { bearer: {} } }],
  });
}

function createRouter(path, { streaming = true, authenticate = (request, response, next) => next() } = {}) {
  const webhookStore = new InMemoryPushNotificationStore();
  const requestHandler = new DefaultRequestHandler(
    buildCard(path, "Peer", streaming),
    new InMemoryTaskStore(),
    executor,
    undefined,
    webhookStore,
    new DefaultPushNotificationSender(webhookStore),
    async () => buildCard(path, "Extended peer", streaming),
    signCard,
  );
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
  grpcServers[path].server.addService(A2AService, grpcService(options));
  return express
    .Router()
    .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
    .use(authenticate)
    .use("/rest", restHandler(options))
    .use(jsonRpcHandler(options));
}

async function createGrpcServer(interceptors = []) {
  const server = new grpc.Server({ interceptors });
  const port = await promisify(server.bindAsync).call(server, "127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  return { server, address: `127.0.0.1:${port}` };
}

function requireGrpcBearerToken(method, call) {
  function onReceiveMetadata(metadata, next) {
    if (metadata.get("authorization")[0] === "Bearer secret") next(metadata);
    else call.sendStatus({ code: grpc.status.UNAUTHENTICATED, details: "Unauthorized" });
  }
  return new grpc.ServerInterceptingCall(call, { start: (next) => next({ onReceiveMetadata }) });
}

function requireBearerToken(request, response, next) {
  if (request.headers.authorization === "Bearer secret") next();
  else response.sendStatus(401);
}

const app = express()
  .use("/agent", createRouter("/agent"))
  .use("/polled", createRouter("/polled", { streaming: false }))
  .use("/private", createRouter("/private", { authenticate: requireBearerToken }))
  .get("/held", (_, response) => response.send(heldTaskIds.at(-1)))
  .post("/release/:id", (request, response) => {
    getReleaseSignal(request.params.id).resolve();
    response.sendStatus(204);
  });
server.on("request", app);
