// The task list and its filters.
import { callApi } from "./api.js";
import { createElement, createStateBadge, getElement, renderIfChanged, setText } from "./dom.js";
import { subscribeToState, updateTabState, workspace } from "./state.js";
import { showView } from "./views.js";

const filters = getElement("task-filters");
const note = getElement("task-list-note");
let tasks = [];
let latestRequestNumber = 0;
let listedSessionStates = "";

async function openTask(taskId) {
  try {
    updateTabState(await callApi("POST", "sessions", { query: { taskId } }));
    showView("chat");
  } catch (error) {
    setText(note, error.message);
  }
}

function createTaskRow({ taskId, title, state, updated }) {
  const time = updated && new Date(updated).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
  const summary = createElement("span", {}, createStateBadge(state), createElement("small", {}, time));
  const heading = createElement("b", {}, title || taskId);
  return createElement("li", {}, createElement("button", { onclick: () => openTask(taskId) }, heading, summary));
}

function renderTasks() {
  const search = filters.elements.search.value.trim().toLowerCase();
  const matches = tasks.filter(({ title, taskId }) => `${title} ${taskId}`.toLowerCase().includes(search));
  renderIfChanged(getElement("task-list"), matches, () =>
    matches.length ? matches.map(createTaskRow) : createElement("li", { class: "muted" }, "No tasks."),
  );
}

function describeListing({ listingError, isTruncated }) {
  if (listingError) return `Showing known tasks only. The agent rejected a full listing: ${listingError}`;
  return isTruncated ? `Showing the newest ${tasks.length} tasks.` : "";
}

export async function refreshTaskList() {
  const requestNumber = ++latestRequestNumber;
  const query = { state: filters.elements.state.value, contextId: filters.elements.contextId.value.trim() };
  try {
    const listing = await callApi("GET", "tasks", { query });
    if (requestNumber !== latestRequestNumber) return;
    tasks = listing.tasks;
    setText(note, describeListing(listing));
    renderTasks();
  } catch (error) {
    setText(note, error.message);
  }
}

filters.addEventListener("submit", (event) => {
  event.preventDefault();
  refreshTaskList();
});
filters.elements.state.addEventListener("change", refreshTaskList);
filters.elements.search.addEventListener("input", renderTasks);
getElement("open-task").addEventListener("submit", (event) => {
  event.preventDefault();
  openTask(event.target.elements.taskId.value.trim());
});

subscribeToState(() => {
  const states = [workspace.connection?.settings.url, ...workspace.sessions.values().map(({ state }) => state)].join();
  if (states !== listedSessionStates && filters.checkVisibility()) refreshTaskList();
  listedSessionStates = states;
});
