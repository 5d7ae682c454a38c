// The form with which the user answers a paused task in place: approvals, tool results, typed input or text.
import { createElement, getElement, setText } from "./dom.js";
import { sendMessage } from "./messages.js";
import { createSchemaForm } from "./schema_form.js";

function createCall({ name, input }, checkbox) {
  const description = [createElement("b", {}, `${name}`), createElement("code", {}, `${input ?? ""}`)];
  return createElement(checkbox ? "label" : "p", { class: "call checkbox" }, checkbox, description);
}

function createApprovalFields(calls) {
  const checkboxes = calls.map(() => calls.length > 1 && createElement("input", { type: "checkbox", checked: true }));
  const approveLabel = calls.length > 1 ? "Approve selected" : "Approve";
  return {
    title: "Approval required",
    fields: calls.map((call, index) => createCall(call, checkboxes[index])),
    buttons: [createElement("button", { value: "deny" }, "Deny"), createSubmitButton(approveLabel)],
    readContent(submitter) {
      const isApproved = (index) => submitter.value !== "deny" && (checkboxes[index].checked ?? true);
      return { data: { approved: Object.fromEntries(calls.map((call, index) => [call.id, isApproved(index)])) } };
    },
  };
}

function buildResultsSchema(calls) {
  const properties = Object.fromEntries(
    calls.map(({ id, name, input }) => [id, { type: "string", title: name, description: input }]),
  );
  const results = { title: "Tool results", properties, required: Object.keys(properties) };
  return { properties: { results }, required: ["results"] };
}

function createAnswerFields({ id, state, prompt }) {
  const schema = prompt.externalCalls ? buildResultsSchema(prompt.externalCalls) : prompt.schema;
  const storageKey = `answer/${id}/${prompt.turn}`;
  const { element, readValue } = createSchemaForm(schema ?? { type: "string" }, "Your answer", storageKey);
  return {
    title: state === "auth-required" ? "Authentication required" : "Input required",
    fields: element,
    buttons: createSubmitButton("Answer"),
    readContent: () => (schema ? { data: readValue() } : { text: readValue() }),
  };
}

function createSubmitButton(label) {
  return createElement("button", { class: "primary" }, label);
}

/** Return the form for the paused `session`. `onRefresh` checks whether it was resolved out of band. */
export function createPrompt(session, onRefresh) {
  const { approvals } = session.prompt;
  const { title, fields, buttons, readContent } = approvals?.length
    ? createApprovalFields(approvals)
    : createAnswerFields(session);
  const errorText = createElement("p", { class: "error", role: "alert" });
  const refreshButton =
    session.state === "auth-required" && createElement("button", { type: "button", onclick: onRefresh }, "Check again");
  let isSending = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    try {
      await sendMessage({ sessionId: session.id, ...readContent(event.submitter) });
      getElement("message").focus();
    } catch (error) {
      setText(errorText, error.message);
    }
    isSending = false;
  }
  return createElement(
    "form",
    { class: "prompt", "aria-label": title, tabindex: -1, onsubmit },
    createElement("h3", {}, title),
    fields,
    errorText,
    createElement("div", { class: "actions" }, refreshButton, buttons),
  );
}
