// The raw requests and response frames of a task.
import { callApi } from "./api.js";
import { announce, createCodeBlock, createElement, createStateBadge, getElement, renderIfChanged, setText } from "./dom.js";
import { createPager, PAGE_SIZE } from "./pager.js";
import { notifyListeners } from "./state.js";

const panel = getElement("requests");
const views = new Map();

async function copyCommand(path, button, label) {
  try {
    await navigator.clipboard.writeText(await callApi("GET", `${path}/command`));
    setText(button, "Copied");
    announce("Copied the command, without credentials");
    setTimeout(setText, 2000, button, label);
  } catch (error) {
    setText(button, error.message);
  }
}

function createView(path, { method }) {
  const label = method === "gRPC" ? "Copy as grpcurl" : "Copy as curl";
  const view = { summary: createElement("summary"), messages: createElement("div"), offset: 0, frameCount: 0 };
  const pager = createElement("div", { class: "pager", hidden: true });
  const copyButton = createElement("button", { onclick: () => copyCommand(path, copyButton, label) }, label);
  view.updatePager = createPager(pager, (offset) => {
    view.offset = offset ?? Math.max(view.frameCount - PAGE_SIZE, 0);
    notifyListeners();
  });
  const attributes = { class: "exchange", ontoggle: notifyListeners };
  view.element = createElement("details", attributes, view.summary, copyButton, view.messages, pager);
  return view;
}

function buildSummary({ method, operation, status, error }) {
  const state = error || status >= 400 ? "failed" : status ? "success" : "sending";
  const outcome = [status, error].filter(Boolean).join(" ") || "pending";
  return [createElement("b", {}, method), createElement("code", {}, operation), createStateBadge(state, outcome)];
}

function buildMessages({ method, url }, detail) {
  return [
    createElement("h3", {}, "Request"),
    createCodeBlock(`${method} ${url}\n${detail.requestHeaders}\n\n${detail.requestBody}`.trim()),
    createElement("h3", {}, "Response"),
    detail.responseHeaders && createCodeBlock(detail.responseHeaders),
    ...detail.frames.map((frame) => createElement("pre", { class: "frame" }, frame)),
    detail.isTruncated && createElement("p", { class: "error" }, "The recording stopped at max_recorded_size."),
  ];
}

async function renderMessages(view, path, exchange) {
  const { frameCount, ...detail } = await callApi("GET", path, { query: { offset: view.offset } });
  view.frameCount = frameCount;
  view.updatePager(view.offset, frameCount);
  renderIfChanged(view.messages, detail, () => buildMessages(exchange, detail));
}

export async function renderRequests({ id }) {
  const exchanges = await callApi("GET", `sessions/${id}/exchanges`);
  const exchangesByPath = new Map(exchanges.map((exchange) => [`sessions/${id}/exchanges/${exchange.index}`, exchange]));
  for (const [path, view] of views) {
    if (exchangesByPath.has(path)) continue;
    view.element.remove();
    views.delete(path);
  }
  for (const [path, exchange] of exchangesByPath) {
    if (!views.has(path)) views.set(path, createView(path, exchange));
    const view = views.get(path);
    if (!view.element.isConnected) panel.append(view.element);
    renderIfChanged(view.summary, exchange, buildSummary);
    if (view.element.open) await renderMessages(view, path, exchange);
  }
}
