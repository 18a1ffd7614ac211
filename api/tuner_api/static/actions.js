// Handles signing in and out, and the buttons and dialogs that call the API.

import { removeDraft } from "./draft.js";
import { call, removeKey, storeKey } from "./service.js";

// Valid JSON is sent as it was typed, because parsing it would turn 1.0 into 1. The service refuses other text for a number.
function asJson({ value, dataset }) {
  try {
    if (dataset.param === "json") JSON.parse(value);
    return dataset.param === "json" ? value : JSON.stringify(value);
  } catch {
    return JSON.stringify(value);
  }
}

function body(form) {
  const fields = [...form.querySelectorAll("input")];
  if (!fields.length) return null;
  if (fields[0].dataset.param) {
    const changed = fields.filter((field) => field.value !== field.defaultValue);
    return `{"params": {${changed.map((field) => `${JSON.stringify(field.name)}: ${asJson(field)}`)}}}`;
  }
  const given = fields.filter((field) => field.value || "nullable" in field.dataset);
  const value = (field) => (!field.value ? null : field.type === "number" ? field.valueAsNumber : field.value);
  return JSON.stringify(Object.fromEntries(given.map((field) => [field.name, value(field)])));
}

// The error gets a dialog of its own, because the next refresh would remove it from the page.
function showErrorDialog(message) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "stack", role: "alertdialog" });
  const button = Object.assign(document.createElement("button"), { textContent: "Close" });
  button.dataset.closes = "";
  dialog.append(Object.assign(document.createElement("p"), { className: "error", textContent: message }), button);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

let previews = 0;

// Shows in a dialog what its action would do with the values that it has now.
async function preview(dialog) {
  const output = dialog.querySelector("[data-preview]");
  if (!output) return;
  const previewNumber = ++previews;
  const given = new URLSearchParams([...new FormData(output.form)].filter(([, value]) => value));
  const { effect, refusal } = output.form.checkValidity() ? await call("GET", `${output.dataset.preview}?${given}`).catch(({ message }) => ({ refusal: message })) : {};
  if (previewNumber === previews) Object.assign(output, { value: effect ?? refusal ?? "", className: refusal ? "notice" : "" });
}

const busy = new WeakSet();

async function act(form, refresh) {
  if (busy.has(form)) return;
  busy.add(form);
  const error = form.querySelector(".error");
  try {
    const answer = await call(form.dataset.method ?? "POST", form.dataset.act, body(form), { "Content-Type": "application/json" });
    form.closest("dialog")?.close();
    if (form.dataset.then) location.assign(form.dataset.then.replace("{id}", answer?.id));
    else await refresh();
  } catch ({ message }) {
    if (error) Object.assign(error, { textContent: message, hidden: false });
    else showErrorDialog(message);
  } finally {
    busy.delete(form);
  }
}

export function watchActions(refresh) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.id === "sign-out") {
      removeKey();
      removeDraft();
    }
    if (form.id !== "sign-in" && !form.dataset.act) return;
    event.preventDefault();
    if (form.dataset.act) return act(form, refresh);
    // The form's response reports a wrong token.
    await storeKey(form.elements.token.value.trim()).catch(removeKey);
    form.submit();
  });

  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-closes]")) target.closest("dialog").close();
    if (!target.matches("[data-opens]")) return;
    const dialog = document.getElementById(target.dataset.opens);
    dialog.querySelector(".error").hidden = true;
    dialog.showModal();
    preview(dialog);
  });

  document.addEventListener("input", ({ target }) => {
    const dialog = target.closest("dialog");
    if (!dialog) return;
    dialog.querySelector(".error").hidden = true;
    preview(dialog);
  });
}
