// The chat: one article for each task, holding its blocks, its prompt and its status line.
import { callApi } from "./api.js";
import {
  announce,
  createCodeBlock,
  createElement,
  createStateBadge,
  followScrollEnd,
  getElement,
  renderIfChanged,
  setChildren,
  setText,
} from "./dom.js";
import { createFile, loadRemoteImage } from "./files.js";
import { createPrompt } from "./prompt.js";
import { getSelectedSession, isTerminal, subscribeToState, tabState, updateTabState, workspace } from "./state.js";
import { showView } from "./views.js";

const TOOL_STATE_LABELS = { success: "done", error: "failed" };
const MAX_ANNOUNCED_LENGTH = 500;
const views = new Map();

const BLOCK_BUILDERS = {
  user: ({ text, skill, isUndelivered }) => [
    skill && createElement("small", {}, `Skill: ${skill}`),
    text && createElement("p", {}, text),
    isUndelivered && createElement("small", { class: "undelivered" }, "Not confirmed by the agent"),
  ],
  tool: ({ name, input, state }) => [
    createElement("b", {}, name),
    createElement("code", {}, input),
    createStateBadge(state, TOOL_STATE_LABELS[state]),
  ],
  plan: ({ items = [] }) => [createElement("h3", {}, "Plan"), createElement("ol", {}, items.map(createPlanItem))],
  data: ({ name, json }) => [name && createElement("h3", {}, name), createCodeBlock(json)],
  file: createFile,
  error: ({ text }) => text,
  notice: ({ text }) => text,
  removed: () => [],
};

function createPlanItem({ subject, state }) {
  const label = createElement("span", { class: "visually-hidden" }, `, ${state}`);
  return createElement("li", { "data-state": `${state}` }, `${subject}`, label);
}

function createView(sessionId) {
  const onclick = () => {
    updateTabState({ sessionId });
    showView("details");
  };
  const view = {
    blocks: createElement("div", { class: "blocks" }),
    prompt: createElement("div"),
    error: createElement("div"),
    status: createElement("div", { class: "status" }),
    inspectButton: createElement("button", { class: "quiet", onclick }, "Inspect"),
  };
  const footer = createElement("div", { class: "status-line" }, view.status, view.inspectButton);
  view.article = createElement("article", {}, view.blocks, view.prompt, view.error, footer);
  return view;
}

function getView(sessionId) {
  if (!views.has(sessionId)) views.set(sessionId, createView(sessionId));
  return views.get(sessionId);
}

function renderMarkdown(element, { kind, name, segments }) {
  if (!element.firstChild) {
    const body = createElement("div", { class: "markdown" });
    if (kind === "answer") setChildren(element, name && createElement("h3", {}, name), body);
    else setChildren(element, createElement("details", { open: true }, createElement("summary", {}, "Thinking"), body));
  }
  const body = element.querySelector(".markdown");
  while (body.children.length > segments.length) body.lastChild.remove();
  segments.forEach((html, index) => {
    // The process has sanitized this HTML. A null segment is unchanged.
    if (html !== null) (body.children[index] ?? body.appendChild(createElement("div"))).innerHTML = html;
  });
}

export function applyBlocks(blocks) {
  for (const block of blocks) {
    const container = getView(block.sessionId).blocks;
    while (container.children.length <= block.index) container.append(createElement("div"));
    const element = container.children[block.index];
    element.className = `block ${block.kind}`;
    element.classList.toggle("from-user", block.role === "user");
    if (block.segments) renderMarkdown(element, block);
    else setChildren(element, BLOCK_BUILDERS[block.kind](block));
  }
}

function buildStatus([state, text, percent]) {
  const hasPercent = typeof percent === "number";
  return [
    createStateBadge(state),
    hasPercent && createElement("progress", { max: 100, value: percent, "aria-label": "Progress" }),
    text && createElement("span", { class: "muted" }, text),
  ];
}

function getDisplayState({ state, isSending, isReconnecting, isStreaming, resumeCheck }) {
  if (isReconnecting || resumeCheck?.outcome === "disconnected") return "reconnecting";
  if (isSending) return "sending";
  if (isStreaming) return state === "unspecified" ? "loading" : state;
  return ["unspecified", "submitted", "working"].includes(state) ? "interrupted" : state;
}

function renderPrompt(view, session, onRefresh) {
  const hasChanged = renderIfChanged(view.prompt, session.prompt, (prompt) => prompt && createPrompt(session, onRefresh));
  // The form takes focus, not a button, so that a keystroke meant for the draft approves nothing.
  if (hasChanged && !tabState.text && !view.article.hidden) view.prompt.firstChild?.focus();
}

function renderSession(view, session) {
  const state = getDisplayState(session);
  const isRunning = session.isStreaming && !isTerminal(session) && !session.prompt;
  const { text, percent } = isRunning ? session.progress : {};
  const onRefresh = () =>
    callApi("POST", "sessions", { query: { taskId: session.taskId } }).catch((error) =>
      setText(getElement("composer-error"), error.message),
    );
  renderIfChanged(view.status, [state, text, percent], buildStatus);
  renderIfChanged(view.error, session.error, (error) => {
    const canResume = session.taskId && !isTerminal(session) && !session.prompt;
    const button = canResume && createElement("button", { onclick: onRefresh }, "Reconnect");
    return error && createElement("div", { class: "error" }, createElement("p", {}, error), button);
  });
  renderPrompt(view, session, onRefresh);
  view.inspectButton.ariaPressed = session === getSelectedSession();
  if (view.article.dataset.state !== state && view.article.dataset.state && !view.article.hidden) {
    const answer = isRunning ? "" : [...view.blocks.querySelectorAll(".answer, .error")].at(-1)?.textContent;
    announce(`Task ${state}. ${(session.error ?? answer ?? "").slice(0, MAX_ANNOUNCED_LENGTH)}`);
  }
  view.article.dataset.state = state;
  view.article.dataset.phase = isRunning ? "running" : session.prompt ? "paused" : "ended";
}

subscribeToState(() => {
  for (const [sessionId, view] of views) {
    if (workspace.sessions.has(sessionId)) continue;
    view.article.remove();
    views.delete(sessionId);
  }
  for (const session of workspace.sessions.values()) {
    const view = getView(session.id);
    if (!view.article.isConnected) getElement("transcript").append(view.article);
    view.article.hidden = session.conversationId !== tabState.conversationId;
    if (session.state) renderSession(view, session);
  }
});

followScrollEnd(getElement("transcript"));
getElement("transcript").addEventListener("click", ({ target }) => {
  if (target.matches("button[data-image-url]")) loadRemoteImage(target);
});
