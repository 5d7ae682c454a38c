// DOM and formatting helpers. Strings become text nodes, so an agent's markup stays text.

export const getElement = (id) => document.getElementById(id);

/** Create an element. An attribute named `on…` is an event listener; false and nullish values are skipped. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  setChildren(element, ...children);
  return element;
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

/** Write only a changed text, so that a live region does not repeat itself. */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

const renderedValues = new WeakMap();

/** Rebuild `element` only if `value` has changed, which preserves focus and typed input. */
export function renderIfChanged(element, value, buildChildren) {
  const serialized = JSON.stringify(value);
  if (renderedValues.get(element) === serialized) return false;
  renderedValues.set(element, serialized);
  setChildren(element, buildChildren(value));
  return true;
}

/** Keep `container` scrolled to its end as it grows or is resized, until the user scrolls up. */
export function followScrollEnd(container, isEnabled = () => true) {
  let isFollowing = true;
  let previousTop = 0;
  function scrollToEnd() {
    if (isFollowing && isEnabled()) container.scrollTop = container.scrollHeight;
  }
  container.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = container;
    isFollowing = scrollHeight - scrollTop - clientHeight < 8 || (isFollowing && scrollTop >= previousTop);
    previousTop = scrollTop;
  });
  container.addEventListener("load", scrollToEnd, { capture: true }); // An image has its size only now.
  new ResizeObserver(scrollToEnd).observe(container);
  new MutationObserver(scrollToEnd).observe(container, { childList: true, subtree: true });
}

export function createCodeBlock(text) {
  return createElement("pre", { tabindex: 0 }, text);
}

export function createStateBadge(state, label = state) {
  return createElement("span", { class: "state", "data-state": state }, label);
}

export function announce(text) {
  getElement("announcer").textContent = text;
}

export const formatCount = (count) => Math.round(count).toLocaleString("en");

export function formatDuration(seconds) {
  return seconds < 1 ? `${formatCount(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`;
}

export function formatSize(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** Parse JSON text, keeping each number's digits so that large integers survive JSON.stringify. */
export function parseExactJson(text) {
  return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
}
