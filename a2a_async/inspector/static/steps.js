// The steps, attempts and recoveries of a durable task.
import { callApi } from "./api.js";
import { createElement, createStateBadge, formatDuration, getElement, renderIfChanged } from "./dom.js";

const MAX_ROW_COUNT = 500;

function createTable(caption, headings, rows) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const title = rows.length > MAX_ROW_COUNT ? `${caption} (the last ${MAX_ROW_COUNT} of ${rows.length})` : caption;
  return createElement(
    "table",
    {},
    createElement("caption", {}, title),
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, rows.slice(-MAX_ROW_COUNT).map((cells) => createRow("td", cells))),
  );
}

function buildStepCells({ name, state, attempts, error, started_at: startedAt, finished_at: finishedAt }) {
  const duration = finishedAt && formatDuration((new Date(finishedAt) - new Date(startedAt)) / 1000);
  return [createElement("code", {}, name), createStateBadge(state, error ?? state), attempts, duration];
}

function buildSteps({ steps, recoveries }) {
  if (!steps.length && !recoveries.length) {
    return createElement("p", { class: "muted" }, "No steps. Only a durable skill records them.");
  }
  const recoveryRows = recoveries.map(({ cause, time }) => [cause, new Date(time).toLocaleString()]);
  return [
    createTable("Steps", ["Step", "State", "Attempts", "Duration"], steps.map(buildStepCells)),
    recoveries.length > 0 && createTable("Recoveries", ["Cause", "Time"], recoveryRows),
  ];
}

export async function renderSteps({ id, taskId }) {
  const report = taskId ? await callApi("GET", `sessions/${id}/steps`) : { steps: [], recoveries: [] };
  renderIfChanged(getElement("steps"), report, buildSteps);
}
