// Previews and downloads. Content comes through the local process, and only an inline file is read unasked.
import { fetchBlob } from "./api.js";
import { createCodeBlock, createElement, formatSize, setChildren } from "./dom.js";

const MAX_AUTOMATIC_PREVIEW_BYTES = 2e6;
const MAX_TEXT_PREVIEW_BYTES = 100_000;
const MEDIA_TAGS = { image: "img", audio: "audio", video: "video" };

async function createPreview(blob, mediaType, description) {
  const tag = MEDIA_TAGS[mediaType.split("/")[0]];
  if (!tag) return createCodeBlock(await blob.slice(0, MAX_TEXT_PREVIEW_BYTES).text()); // HTML shows as source.
  // A blob URL has this page's origin, so an SVG gets a data URL, whose origin is opaque even in its own tab.
  const isSvg = mediaType.toLowerCase().includes("svg");
  const src = isSvg
    ? `data:image/svg+xml;base64,${(await blob.bytes()).toBase64()}`
    : URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  return createElement(tag, tag === "img" ? { src, alt: description } : { src, controls: true });
}

function saveBlob(blob, filename) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function createFile({ sessionId, index, filename, mediaType, url, size, name }) {
  const title = filename ?? name ?? "file";
  const type = mediaType ?? "application/octet-stream";
  const output = createElement("div", { class: "preview" });
  const canPreview = /^(image|audio|video|text)\/|json|xml/.test(type);
  const withContent = (action) => async () => {
    try {
      await action(await fetchBlob(`sessions/${sessionId}/files/${index}`));
    } catch (error) {
      setChildren(output, createElement("p", { class: "error", role: "alert" }, error.message));
    }
  };
  const showPreview = withContent(async (blob) => setChildren(output, await createPreview(blob, type, title)));
  const isAutomatic = !url && type.startsWith("image/") && size <= MAX_AUTOMATIC_PREVIEW_BYTES;
  if (isAutomatic) showPreview();
  const createButton = (label, onclick) => createElement("button", { "aria-label": `${label} ${title}`, onclick }, label);
  const heading = createElement(
    "div",
    { class: "file-heading" },
    createElement("p", {}, createElement("b", {}, title), createElement("small", {}, url ?? formatSize(size))),
    canPreview && !isAutomatic && createButton("Preview", showPreview),
    createButton("Download", withContent((blob) => saveBlob(blob, title))),
  );
  return [heading, output];
}

/** Replace the button that stands for a Markdown image with the image. */
export async function loadRemoteImage(button) {
  const { imageUrl, description } = button.dataset;
  try {
    const blob = await fetchBlob("images", { url: imageUrl });
    const isSvg = (await blob.slice(0, 1000).text()).includes("<svg");
    button.replaceWith(await createPreview(blob, isSvg ? "image/svg+xml" : "image/*", description));
  } catch (error) {
    button.textContent = error.message;
  }
}
