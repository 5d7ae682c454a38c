// The page's state: a copy of the process's workspace, and what this tab keeps over a reload.

const TERMINAL_STATES = ["completed", "failed", "canceled", "rejected"];

export const workspace = { connection: null, isConnecting: false, hasSteps: false, sessions: new Map() };

export const tabState = {
  conversationId: crypto.randomUUID(),
  sessionId: null,
  skill: "",
  text: "",
  attachments: [],
  formValues: {},
  pendingMessage: null,
  ...JSON.parse(sessionStorage.getItem("tabState")),
};

const listeners = [];

export function subscribeToState(listener) {
  listeners.push(listener);
}

export function notifyListeners() {
  for (const listener of listeners) listener();
}

export function saveTabState(changes) {
  Object.assign(tabState, changes);
  sessionStorage.setItem("tabState", JSON.stringify(tabState));
}

export function updateTabState(changes) {
  saveTabState(changes);
  notifyListeners();
}

export const isTerminal = (session) => TERMINAL_STATES.includes(session.state);

export function getConversationSessions() {
  return [...workspace.sessions.values()].filter((session) => session.conversationId === tabState.conversationId);
}

export function getSelectedSession() {
  const sessions = getConversationSessions();
  return sessions.find((session) => session.id === tabState.sessionId) ?? sessions.at(-1);
}

/** Return the session that the next message answers or steers, if any. */
export function getActiveSession() {
  const isActive = (session) => session && !isTerminal(session) && (session.isStreaming || session.prompt);
  return [getSelectedSession(), getConversationSessions().at(-1)].find(isActive);
}
