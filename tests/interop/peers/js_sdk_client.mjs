// The client of @a2a-js/sdk, driven by lines of JSON.
// A line is [url, binding, method, params]. The reply is one line for each value that the client returns or yields,
// serialized from its own types, and then null.
import { createInterface } from "node:readline";
import * as types from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const METHOD_TYPES = {
  sendMessage: [types.SendMessageRequest, { toJSON: encodeTaskOrMessage }],
  sendMessageStream: [types.SendMessageRequest, types.StreamResponse],
  resubscribeTask: [types.SubscribeToTaskRequest, types.StreamResponse],
  getTask: [types.GetTaskRequest, types.Task],
  cancelTask: [types.CancelTaskRequest, types.Task],
  listTasks: [types.ListTasksRequest, types.ListTasksResponse],
};

function encodeTaskOrMessage(result) {
  return result.messageId ? { message: types.Message.toJSON(result) } : { task: types.Task.toJSON(result) };
}

async function* callMethod(url, binding, method, params) {
  const overrides = { transports: [new GrpcTransportFactory()], preferredTransports: [binding] };
  const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, overrides);
  const client = await new ClientFactory(options).createFromUrl(url);
  const [requestType, responseType] = METHOD_TYPES[method];
  const result = await client[method](requestType.fromJSON(params));
  for await (const item of Symbol.asyncIterator in result ? result : [result]) yield responseType.toJSON(item);
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    for await (const result of callMethod(...JSON.parse(line))) console.log(JSON.stringify(result));
  } catch (error) {
    const typedError = error.name === "Error" ? (error.cause ?? error) : error; // An SSE error frame is wrapped.
    console.log(JSON.stringify({ raised: typedError.name, message: error.message }));
  }
  console.log("null");
}
