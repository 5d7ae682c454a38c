// Pagination controls, which keep the DOM small however long a list is.
import { createElement, formatCount, setText } from "./dom.js";

export const PAGE_SIZE = 100;

/** Add the controls to `container`. `onNavigate` gets an offset, or null for the last page. Returns an update function. */
export function createPager(container, onNavigate) {
  let page = { offset: 0, firstIndex: 0, count: 0 };
  const label = createElement("span", { class: "muted" });
  const createButton = (text, getOffset) =>
    createElement("button", { class: "quiet", onclick: () => onNavigate(getOffset()) }, text);
  container.append(
    createButton("First", () => page.firstIndex),
    createButton("Previous", () => Math.max(page.offset - PAGE_SIZE, page.firstIndex)),
    label,
    createButton("Next", () => (page.offset + 2 * PAGE_SIZE < page.count ? page.offset + PAGE_SIZE : null)),
    createButton("Latest", () => null),
  );
  return (offset, count, firstIndex = 0) => {
    page = { offset, count, firstIndex };
    container.hidden = count <= PAGE_SIZE;
    const lastNumber = Math.min(offset + PAGE_SIZE, count);
    setText(label, `${formatCount(offset + 1)}–${formatCount(lastNumber)} of ${formatCount(count)}`);
  };
}
