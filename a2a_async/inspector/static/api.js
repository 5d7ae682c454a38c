// Calls to the local process, which holds the credentials and all task state.

const REQUEST_TIMEOUT_MS = 60_000;
const POLL_TIMEOUT_MS = 20_000;
const POLL_INTERVAL_MS = 50;
const RETRY_DELAY_MS = 1000;

const tokenFromAddress = new URLSearchParams(location.hash.slice(1)).get("token");
if (tokenFromAddress) {
  sessionStorage.setItem("token", tokenFromAddress);
  history.replaceState(null, "", location.pathname);
}
addEventListener("hashchange", () => location.reload()); // The address of a new launch on the same port.

/** The local process did not respond, so the request may or may not have been handled. */
export class NetworkError extends Error {}

async function fetchBody(method, path, { query = {}, body, timeout = REQUEST_TIMEOUT_MS } = {}) {
  let response, content;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
      method,
      headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(timeout),
    });
    content = await response.blob();
  } catch {
    throw new NetworkError("The inspector's process is not responding. Is the command still running?");
  }
  if (!response.ok) throw new Error(await content.text());
  return content;
}

export async function callApi(method, path, options) {
  return JSON.parse(await (await fetchBody(method, path, options)).text());
}

export function fetchBlob(path, query) {
  return fetchBody("GET", path, { query, timeout: 10 * REQUEST_TIMEOUT_MS });
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Long-poll for ever. The next poll starts after `onItems` returns, so a slow page gets larger batches. */
export async function pollChanges(onItems, onError) {
  for (let since = 0; ; ) {
    let changes;
    try {
      changes = await callApi("GET", "changes", { query: { since }, timeout: POLL_TIMEOUT_MS });
    } catch (error) {
      onError(error);
      await sleep(RETRY_DELAY_MS);
      continue;
    }
    since = changes.version;
    onItems(changes.items);
    await sleep(POLL_INTERVAL_MS);
  }
}
