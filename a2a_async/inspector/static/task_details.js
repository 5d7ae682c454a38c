// The details pane: the selected task's metrics, the result of cutting its connection, and the tabs below them.
import { callApi } from "./api.js";
import { formatCount, formatDuration, getElement, setText } from "./dom.js";
import { renderRequests } from "./requests.js";
import { getSelectedSession, isTerminal, notifyListeners, subscribeToState, workspace } from "./state.js";
import { renderSteps } from "./steps.js";
import { renderTimeline } from "./timeline.js";

const TAB_RENDERERS = { timeline: renderTimeline, requests: renderRequests, steps: renderSteps };
const tabButtons = [...getElement("detail-tabs").children];
const STEP_POLL_INTERVAL_MS = 1000;
let selectedTab = "timeline";
let isRendering = false;
let isStale = false;

function describeResumeCheck({ outcome, eventsBefore, eventsAfter, replacementCount }) {
  const counts = `Cut after ${formatCount(eventsBefore)} events; ${formatCount(eventsAfter)} followed.`;
  const replacements = replacementCount ? ` ${replacementCount} of them replaced earlier output.` : "";
  return {
    disconnected: `Connection cut after ${formatCount(eventsBefore)} events. Resuming…`,
    resubscribed: "Subscribing again. The output will be compared with the stored task when this turn ends.",
    exact: `Resumed with nothing lost. ${counts}${replacements} The output matches the stored task.`,
    recovered:
      `Output recovered. ${counts}${replacements} It matches the stored task, but this agent does not replay ` +
      "events, so progress sent during the gap is lost.",
    mismatch: `Output lost or repeated. ${counts} It differs from the stored task.`,
    failed: "The agent did not resume the stream.",
  }[outcome];
}

/** Render one at a time, and once more if the state changed meanwhile. */
async function renderSelectedTab() {
  isStale = true;
  if (isRendering) return;
  isRendering = true;
  for (let session; isStale && (session = getSelectedSession()); ) {
    isStale = false;
    await TAB_RENDERERS[selectedTab](session).catch((error) => setText(getElement("page-error"), error.message));
  }
  isRendering = false;
}

function renderSummary(session) {
  const { timeToFirstToken, tokensPerSecond, entryCount } = session.metrics;
  setText(getElement("task-id"), session.taskId || (isTerminal(session) ? "direct reply" : "no id yet"));
  setText(getElement("time-to-first-token"), timeToFirstToken ? formatDuration(timeToFirstToken) : "–");
  setText(getElement("tokens-per-second"), tokensPerSecond ? formatCount(tokensPerSecond) : "–");
  setText(getElement("event-count"), formatCount(entryCount));
  setText(getElement("resume-check"), session.resumeCheck && describeResumeCheck(session.resumeCheck));
  getElement("resume-check").dataset.outcome = session.resumeCheck?.outcome ?? "";
  // A disabled button would drop the keyboard focus when the task ends.
  getElement("cut").ariaDisabled = !(session.isStreaming && ["submitted", "working"].includes(session.state));
}

subscribeToState(() => {
  const session = getSelectedSession();
  getElement("no-task").hidden = Boolean(session);
  getElement("task-details").hidden = !session;
  if (!session) return;
  renderSummary(session);
  if (selectedTab === "steps" && !workspace.hasSteps) selectedTab = "timeline";
  for (const button of tabButtons) {
    button.hidden = button.dataset.tab === "steps" && !workspace.hasSteps;
    button.ariaPressed = button.dataset.tab === selectedTab;
    getElement(button.dataset.tab).hidden = button.dataset.tab !== selectedTab;
  }
  renderSelectedTab();
});

for (const button of tabButtons) {
  button.addEventListener("click", () => {
    selectedTab = button.dataset.tab;
    notifyListeners();
  });
}

// A step sends no event, so its changes are not in the feed.
setInterval(() => {
  if (selectedTab === "steps" && getSelectedSession()?.isStreaming) renderSelectedTab();
}, STEP_POLL_INTERVAL_MS);

getElement("cut").addEventListener("click", async ({ target }) => {
  if (target.ariaDisabled === "true") return;
  try {
    await callApi("POST", `sessions/${getSelectedSession().id}/disconnect`);
  } catch (error) {
    setText(getElement("resume-check"), error.message);
  }
});
