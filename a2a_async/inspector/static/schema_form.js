// Builds a form from a JSON Schema. A value that has no dedicated control is entered as JSON.
import { createElement, parseExactJson } from "./dom.js";
import { saveTabState, tabState } from "./state.js";

const MAX_DEPTH = 4;

/** Follow a local `$ref`, and reduce an optional value to its one type that is not null. */
function resolveSchema(schema, root, remainingHops = 8) {
  const { $ref, anyOf, oneOf, ...rest } = schema === Object(schema) ? schema : {};
  const alternatives = [anyOf ?? oneOf ?? []].flat().filter((alternative) => alternative?.type !== "null");
  const types = [rest.type ?? []].flat().filter((type) => type !== "null");
  if (!remainingHops) return rest;
  if (typeof $ref === "string") {
    const target = $ref.split("/").slice(1).reduce((parent, name) => parent?.[name], root);
    return { ...resolveSchema(target, root, remainingHops - 1), title: undefined, ...rest };
  }
  if (alternatives.length === 1) {
    return { ...resolveSchema(alternatives[0], root, remainingHops - 1), ...rest, isNullable: true };
  }
  return { ...rest, type: types.length === 1 ? types[0] : undefined };
}

function createControl(schema) {
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  if (Array.isArray(choices)) {
    const options = choices.map((choice) => createElement("option", { value: JSON.stringify(choice) }, `${choice}`));
    return { control: createElement("select", {}, createElement("option"), options), parse: parseExactJson };
  }
  if (schema.type === "string") {
    const attributes = { minlength: schema.minLength, type: schema.format === "date" && "date" };
    return { control: createElement("input", attributes), parse: String };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const step = schema.type === "integer" ? 1 : "any";
    const control = createElement("input", { type: "number", step, min: schema.minimum, max: schema.maximum });
    return { control, parse: (text) => (/^-?\d+$/.test(text) ? JSON.rawJSON(`${BigInt(text)}`) : Number(text)) };
  }
  const placeholder = schema.type === "array" ? "A JSON array" : "JSON";
  return { control: createElement("textarea", { rows: 1, placeholder, spellcheck: "false" }), parse: parseExactJson };
}

function createInput(schema, label, isRequired, storageKey) {
  const { control, parse } = createControl(schema);
  control.required = isRequired && !schema.isNullable;
  control.value = tabState.formValues[storageKey] ?? "";
  if (schema.default != null) {
    const hint = `Default: ${JSON.stringify(schema.default)}`;
    if (control.options) control.options[0].label = hint;
    else control.placeholder = hint;
  }
  control.addEventListener("input", () => {
    saveTabState({ formValues: { ...tabState.formValues, [storageKey]: control.value } });
  });
  const description = schema.description && createElement("small", {}, `${schema.description}`);
  const readValue = () => {
    if (control.value === "") return isRequired ? null : undefined;
    try {
      return parse(control.value);
    } catch (error) {
      throw new Error(`${label} must be JSON: ${error.message}`);
    }
  };
  return { element: createElement("label", {}, label, control, description), readValue };
}

function createField(unresolvedSchema, root, name, isRequired, storageKey, depth) {
  const schema = resolveSchema(unresolvedSchema, root);
  const label = `${schema.title ?? name}`;
  const isExpanded = schema.properties && depth < MAX_DEPTH && isRequired && !schema.isNullable;
  if (!isExpanded) return createInput(schema, label, isRequired, storageKey);
  const requiredNames = [schema.required].flat();
  const fields = Object.entries(schema.properties).map(([key, property]) => [
    key,
    createField(property, root, key, requiredNames.includes(key), `${storageKey}/${key}`, depth + 1),
  ]);
  return {
    element: createElement("fieldset", {}, createElement("legend", {}, label), fields.map(([, field]) => field.element)),
    readValue: () => Object.fromEntries(fields.map(([key, field]) => [key, field.readValue()])),
  };
}

/** Return `{element, readValue}`. What the user types is kept over a reload under `storageKey`. */
export function createSchemaForm(schema, name, storageKey) {
  return createField(schema, schema, name, true, storageKey, 0);
}
