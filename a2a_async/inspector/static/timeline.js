// One page of a task's events. The last page follows the stream until the user expands an event.
import { callApi } from "./api.js";
import { createCodeBlock, createElement, followScrollEnd, getElement } from "./dom.js";
import { createPager, PAGE_SIZE } from "./pager.js";
import { notifyListeners } from "./state.js";

const list = getElement("events");
let shownSessionId = null;
let shownRange = "";
let pinnedOffset = null;
let currentOffset = 0;

followScrollEnd(list, () => pinnedOffset === null);
const updatePager = createPager(getElement("event-pager"), (offset) => {
  pinnedOffset = offset;
  list.scrollTop = offset === null ? list.scrollHeight : 0;
  notifyListeners();
});

function createEventRow(sessionId, { index, elapsed, timestamp, kind, summary }) {
  const dateTime = new Date(timestamp * 1000).toISOString();
  const heading = createElement(
    "summary",
    {},
    createElement("time", { datetime: dateTime, title: dateTime }, `${elapsed.toFixed(3)} s`),
    createElement("span", { class: "event-kind", "data-kind": kind }, kind),
    createElement("span", { class: "event-summary" }, summary),
  );
  async function ontoggle({ target }) {
    if (!target.open || target.querySelector("pre")) return;
    pinnedOffset ??= currentOffset;
    const text = await callApi("GET", `sessions/${sessionId}/events/${index}`).catch((error) => error.message);
    target.append(createCodeBlock(text));
  }
  return createElement("li", { value: index + 1 }, createElement("details", { ontoggle }, heading));
}

/** Keep the rows that are still on the page, so that focus and expanded events survive. */
function mergeRows(sessionId, entries) {
  const numbers = new Set(entries.map(({ index }) => index + 1));
  for (const row of [...list.children]) {
    if (!numbers.delete(row.value)) row.remove();
  }
  const firstKeptRow = list.firstChild;
  for (const entry of entries.filter(({ index }) => numbers.has(index + 1))) {
    list.insertBefore(createEventRow(sessionId, entry), entry.index < firstKeptRow?.value ? firstKeptRow : null);
  }
}

export async function renderTimeline({ id, metrics: { entryCount, firstEntryIndex } }) {
  if (id !== shownSessionId) {
    shownSessionId = id;
    pinnedOffset = null;
    list.replaceChildren();
  }
  currentOffset = Math.max(pinnedOffset ?? entryCount - PAGE_SIZE, firstEntryIndex);
  updatePager(currentOffset, entryCount, firstEntryIndex);
  const range = [id, currentOffset, Math.min(currentOffset + PAGE_SIZE, entryCount)].join();
  if (range === shownRange) return;
  const entries = await callApi("GET", `sessions/${id}/events`, { query: { offset: currentOffset } });
  shownRange = range;
  mergeRows(id, entries);
}
