// The connection dialog. Credentials go to the local process once, and never come back.
import { callApi } from "./api.js";
import { getElement, setText } from "./dom.js";
import { subscribeToState, workspace } from "./state.js";

const dialog = getElement("connection-dialog");
const form = getElement("connection-form");
const fields = form.elements;

export function openConnectionDialog() {
  const settings = workspace.connection?.settings ?? {};
  const headerNames = settings.headerNames?.join(", ");
  const hasCredentials = Boolean(settings.hasToken || headerNames);
  for (const name of ["url", "protocol", "endpoint", "tenant"]) fields[name].value = settings[name] ?? "";
  for (const name of ["extensions", "trustedOrigins"]) fields[name].value = settings[name]?.join(", ") ?? "";
  fields.cardKeys.value = settings.cardKeys ? JSON.stringify(settings.cardKeys) : "";
  fields.authToken.placeholder = settings.hasToken ? "A token is set" : "";
  fields.headers.placeholder = headerNames ? `Set: ${headerNames}` : "X-API-Key: value";
  fields.keepCredentials.checked = true;
  getElement("keep-credentials").hidden = !hasCredentials;
  setText(getElement("connection-error"), workspace.connection?.error);
  dialog.showModal();
}

function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line, index) => {
      const match = line.trim().match(/^([\w!#$%&'*+.^`|~-]+)\s*:\s*(.*)$/);
      if (!match) throw new Error(`Line ${index + 1} of Headers must have the form “Name: value”.`);
      return match.slice(1);
    }),
  );
}

function parseCardKeys(text) {
  try {
    return text ? JSON.parse(text) : null;
  } catch (error) {
    throw new Error(`Card keys must be JSON: ${error.message}`);
  }
}

function readSettings() {
  const readText = (name) => fields[name].value.trim();
  const readList = (name) => readText(name).split(/[\s,]+/).filter(Boolean);
  return {
    url: readText("url").includes("://") ? readText("url") : `http://${readText("url")}`,
    protocol: readText("protocol") || null,
    authToken: readText("authToken").replace(/^Bearer\s+/i, "") || null,
    headers: parseHeaders(readText("headers")),
    endpoint: readText("endpoint") || null,
    tenant: readText("tenant") || null,
    extensions: readList("extensions"),
    trustedOrigins: readList("trustedOrigins"),
    cardKeys: parseCardKeys(readText("cardKeys")),
  };
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  setText(getElement("connection-error"), "");
  try {
    const body = { settings: readSettings(), keepCredentials: fields.keepCredentials.checked };
    const { error } = await callApi("POST", "connection", { body });
    if (error) throw new Error(error);
    dialog.close();
    getElement("message").focus();
  } catch (error) {
    setText(getElement("connection-error"), error.message);
  }
});

dialog.addEventListener("close", () => {
  fields.authToken.value = "";
  fields.headers.value = "";
});
getElement("close-connection").addEventListener("click", () => dialog.close());
getElement("edit-connection").addEventListener("click", openConnectionDialog);

subscribeToState(() => {
  const { connection, isConnecting } = workspace;
  const state = isConnecting ? "connecting" : connection && (connection.error ? "failed" : "connected");
  getElement("connection-state").dataset.state = state ?? "";
  setText(getElement("connection-state"), state);
  setText(getElement("connection-url"), connection?.settings.url ?? "Connect to an agent");
});
