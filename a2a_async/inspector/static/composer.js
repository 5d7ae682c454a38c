// The draft: its text, skill, typed input and attachments. It is cleared only when the agent has the message.
import { callApi } from "./api.js";
import { createElement, formatSize, getElement, renderIfChanged, setText } from "./dom.js";
import { sendMessage } from "./messages.js";
import { createSchemaForm } from "./schema_form.js";
import { getActiveSession, saveTabState, subscribeToState, tabState, updateTabState, workspace } from "./state.js";

const form = getElement("composer");
const textArea = getElement("message");
const skillSelect = getElement("skill");
let schemaForm = null;
let pendingUploads = Promise.resolve();
let isSending = false;

async function reportErrors(action) {
  setText(getElement("composer-error"), "");
  try {
    await action();
  } catch (error) {
    setText(getElement("composer-error"), error.message);
  }
}

async function sendDraft() {
  await pendingUploads;
  const session = getActiveSession();
  const { text, attachments } = tabState;
  const data = schemaForm?.readValue();
  if (!text.trim() && !attachments.length && data === undefined) return;
  const skill = session ? null : skillSelect.value;
  await sendMessage({ sessionId: session?.id, skill, text, data, attachmentIds: attachments.map(({ id }) => id) });
  updateTabState({
    text: tabState.text.startsWith(text) ? tabState.text.slice(text.length) : tabState.text, // Typing may continue.
    attachments: tabState.attachments.filter((attachment) => !attachments.includes(attachment)),
  });
}

async function uploadFiles(files) {
  for (const file of files) {
    const { id } = await callApi("POST", "attachments", { query: { filename: file.name }, body: file });
    updateTabState({ attachments: [...tabState.attachments, { id, name: file.name, size: file.size }] });
  }
}

function attachFiles(fileList) {
  const files = [...fileList];
  pendingUploads = pendingUploads.then(() => reportErrors(() => uploadFiles(files)));
}

function createAttachment({ id, name, size }) {
  const onclick = () => {
    updateTabState({ attachments: tabState.attachments.filter((attachment) => attachment.id !== id) });
    textArea.focus();
  };
  const button = createElement("button", { type: "button", class: "quiet", "aria-label": `Remove ${name}`, onclick }, "×");
  return createElement("li", {}, `${name} · ${formatSize(size)}`, button);
}

function renderSkills(session) {
  const skills = workspace.connection?.card?.skills ?? [];
  renderIfChanged(skillSelect, skills, () => [
    skills.length !== 1 && createElement("option", { value: "" }, "Any skill"),
    ...skills.map((skill) => createElement("option", { value: skill.id }, skill.name)),
  ]);
  skillSelect.selectedIndex = Math.max([...skillSelect.options].findIndex(({ value }) => value === tabState.skill), 0);
  skillSelect.disabled = Boolean(session);
  const schema = !session && workspace.connection?.skillSchemas?.[skillSelect.value]?.[0];
  renderIfChanged(getElement("skill-form"), [skillSelect.value, schema], () => {
    schemaForm = schema ? createSchemaForm(schema, "Input", `skill/${skillSelect.value}`) : null;
    return schemaForm?.element;
  });
}

subscribeToState(() => {
  const session = getActiveSession();
  renderSkills(session);
  renderIfChanged(getElement("attachments"), tabState.attachments, (attachments) => attachments.map(createAttachment));
  if (textArea.value !== tabState.text) textArea.value = tabState.text;
  if (!session) textArea.placeholder = schemaForm ? "Add text (optional)" : "Send a message";
  else textArea.placeholder = session.prompt ? "Answer the agent" : "Steer the running task";
  getElement("cancel").disabled = !session;
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  getElement("send").ariaDisabled = true;
  await reportErrors(sendDraft);
  isSending = false;
  getElement("send").ariaDisabled = false;
});
form.addEventListener("dragover", (event) => event.preventDefault());
form.addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  attachFiles(event.dataTransfer.files);
});

textArea.value = tabState.text;
textArea.addEventListener("input", () => saveTabState({ text: textArea.value }));
textArea.addEventListener("paste", (event) => attachFiles(event.clipboardData.files));
textArea.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

skillSelect.addEventListener("change", () => updateTabState({ skill: skillSelect.value }));
getElement("send").addEventListener("click", (event) => event.detail > 1 && event.preventDefault()); // A double click.
getElement("attach").addEventListener("click", () => getElement("file-input").click());
getElement("file-input").addEventListener("change", ({ target }) => {
  attachFiles(target.files);
  target.value = "";
});
getElement("cancel").addEventListener("click", (event) => {
  textArea.focus();
  if (event.detail < 2) reportErrors(() => callApi("POST", `sessions/${getActiveSession().id}/cancel`));
});
