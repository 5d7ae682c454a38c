// Applies the change feed to the page's state, and switches between views.
import "./agent_card.js";
import "./composer.js";
import "./task_details.js";
import { pollChanges } from "./api.js";
import { openConnectionDialog } from "./connection_form.js";
import { getElement, setText } from "./dom.js";
import { notifyListeners, updateTabState, workspace } from "./state.js";
import { refreshTaskList } from "./task_list.js";
import { applyBlocks } from "./transcript.js";
import { showView } from "./views.js";

let isFirstPoll = true;

function applyWorkspace({ connection, isConnecting, hasSteps, sessionIds }) {
  const sessions = new Map(sessionIds.map((id) => [id, workspace.sessions.get(id) ?? { id }]));
  Object.assign(workspace, { connection, isConnecting, hasSteps, sessions });
}

function applyItems(items) {
  const { workspace: workspaces = [], session: sessions = [], block: blocks = [] } = Object.groupBy(
    items,
    (item) => item.type,
  );
  setText(getElement("page-error"), "");
  workspaces.forEach(applyWorkspace);
  for (const session of sessions) {
    if (workspace.sessions.has(session.id)) workspace.sessions.set(session.id, session);
  }
  applyBlocks(blocks);
  notifyListeners();
  if (isFirstPoll && !workspace.connection) openConnectionDialog();
  isFirstPoll = false;
}

for (const button of document.querySelectorAll(".view-switcher button")) {
  button.addEventListener("click", () => {
    showView(button.dataset.view);
    if (button.dataset.view === "tasks") refreshTaskList();
  });
}

getElement("new-conversation").addEventListener("click", () => {
  updateTabState({ conversationId: crypto.randomUUID(), sessionId: null });
  showView("chat");
  getElement("message").focus();
});

showView("chat");
pollChanges(applyItems, (error) => setText(getElement("page-error"), error.message));
