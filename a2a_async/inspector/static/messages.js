// Sends a message at most once, even if its request is repeated after a timeout or a reload.
import { callApi, NetworkError } from "./api.js";
import { getElement } from "./dom.js";
import { saveTabState, tabState, updateTabState } from "./state.js";

const SEND_TIMEOUT_MS = 15_000;

/** Send `{sessionId, skill, text, data, attachmentIds}`. Throws an Error with the cause if it is not accepted. */
export async function sendMessage(content) {
  // The first attempt may have started a task, which would make its repeat look like a steering message.
  const fingerprint = JSON.stringify([tabState.conversationId, content.text, content.data, content.attachmentIds]);
  const isRepeat = tabState.pendingMessage?.fingerprint === fingerprint;
  const messageId = isRepeat ? tabState.pendingMessage.messageId : crypto.randomUUID();
  const body = { ...content, messageId, conversationId: tabState.conversationId };
  saveTabState({ pendingMessage: { fingerprint, messageId } });
  getElement("transcript").scrollTop = getElement("transcript").scrollHeight;
  try {
    const { sessionId, error } = await callApi("POST", "messages", { body, timeout: SEND_TIMEOUT_MS });
    updateTabState({ sessionId, pendingMessage: null });
    if (error) throw new Error(error);
  } catch (error) {
    if (!(error instanceof NetworkError)) saveTabState({ pendingMessage: null });
    throw error;
  }
}
