// The agent card: identity, capabilities, skills, signature state and departures from the specification.
import { openConnectionDialog } from "./connection_form.js";
import { createCodeBlock, createElement, createStateBadge, getElement, renderIfChanged } from "./dom.js";
import { subscribeToState, updateTabState, workspace } from "./state.js";

const SIGNATURE_LABELS = {
  valid: "Signature verified",
  invalid: "Signature does not match the card keys",
  missing: "Not signed, although card keys were given",
  unverified: "Signed; add card keys to verify",
  unsigned: "Not signed",
};
const CAPABILITY_LABELS = { streaming: "Streaming", pushNotifications: "Webhooks", extendedAgentCard: "Extended card" };

function createSection(title, ...children) {
  return createElement("section", {}, createElement("h3", {}, title), ...children);
}

function createDisclosure(title, text) {
  return createElement("details", {}, createElement("summary", {}, title), createCodeBlock(text));
}

function createChips(labels) {
  return createElement("p", { class: "chips" }, labels.map((label) => createElement("span", {}, label)));
}

function createSkill(skill, [inputSchema, outputSchema]) {
  return createElement(
    "li",
    { class: "skill" },
    createElement("h4", {}, skill.name),
    createElement("p", { class: "muted" }, skill.description),
    inputSchema && createDisclosure("Input schema", JSON.stringify(inputSchema, null, 2)),
    outputSchema && createDisclosure("Output schema", JSON.stringify(outputSchema, null, 2)),
  );
}

function createInterface({ protocolBinding, protocolVersion, url }) {
  const name = createElement("b", {}, `${protocolBinding} ${protocolVersion}`);
  return createElement("li", { class: "interface" }, name, createElement("code", {}, url));
}

function createFinding({ severity, path, text }) {
  return createElement("li", { class: "finding" }, createStateBadge(severity), createElement("code", {}, path), text);
}

function createList(items) {
  return createElement("ul", {}, items);
}

function buildCard({ card, signature, findings, cardJson, isExtended, skillSchemas }) {
  const { extensions = [], ...capabilities } = card.capabilities;
  const capabilityNames = Object.keys(CAPABILITY_LABELS).filter((name) => capabilities[name]);
  const schemeNames = Object.keys(card.securitySchemes ?? {});
  const isCompliant = findings.every(({ severity }) => severity === "note");
  const createExtension = ({ uri, required }) =>
    createElement("li", {}, createElement("code", {}, uri), required && " (required)");
  return [
    createElement("h2", {}, card.name, " ", createElement("small", {}, card.version)),
    createElement("p", { class: "muted" }, card.description),
    card.provider && createElement("p", { class: "muted" }, `By ${card.provider.organization}`),
    createChips([...capabilityNames.map((name) => CAPABILITY_LABELS[name]), ...schemeNames.map((n) => `Auth: ${n}`)]),
    isExtended && createElement("p", { class: "muted" }, "Showing the extended card."),
    createSection("Skills", createList(card.skills.map((skill) => createSkill(skill, skillSchemas[skill.id])))),
    createSection(
      "Card check",
      createElement("p", { id: "signature" }, createStateBadge(signature, SIGNATURE_LABELS[signature])),
      isCompliant && createElement("p", {}, createStateBadge("valid", "No violation of A2A 1.0 found")),
      createList(findings.map(createFinding)),
    ),
    createSection("Interfaces", createList(card.supportedInterfaces.map(createInterface))),
    extensions.length > 0 && createSection("Extensions", createList(extensions.map(createExtension))),
    createDisclosure("Card JSON", cardJson),
  ];
}

function buildAgentPane(connection) {
  return [
    connection?.error && createElement("p", { class: "error" }, connection.error),
    ...(connection?.card ? buildCard(connection) : [createElement("p", { class: "muted" }, "No agent card.")]),
  ];
}

function createExampleButton(skill, example) {
  const onclick = () => {
    updateTabState({ skill: skill.id, text: example });
    getElement("message").focus();
  };
  return createElement("button", { onclick }, example);
}

function buildWelcome(connection) {
  const skills = connection?.card?.skills ?? [];
  const examples = skills.flatMap((skill) => (skill.examples ?? []).map((text) => createExampleButton(skill, text)));
  if (!connection || connection.error) {
    return [
      createElement("h2", {}, connection ? "The agent cannot be called" : "Inspect any A2A agent"),
      createElement("p", { class: "muted" }, connection?.error),
      createElement("button", { class: "primary", onclick: openConnectionDialog }, "Edit connection"),
    ];
  }
  return [
    createElement("h2", {}, `Talk to ${connection.card?.name ?? "the agent"}`),
    createElement("p", { class: "muted" }, "Every event and request is recorded as it happens."),
    ...examples.slice(0, 6),
  ];
}

subscribeToState(() => {
  renderIfChanged(getElement("agent"), workspace.connection, buildAgentPane);
  renderIfChanged(getElement("welcome"), workspace.connection, buildWelcome);
});
