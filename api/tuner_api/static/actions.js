// Signing in and out, and the buttons and dialogs that change things.

import { call, dropKey, keepKey } from "./service.js";

function body(form) {
  const fields = [...form.querySelectorAll("input")];
  if (!fields.length) return null;
  const given = fields.filter((field) => field.value || "nullable" in field.dataset);
  const value = (field) => (!field.value ? null : field.type === "number" ? field.valueAsNumber : field.value);
  return JSON.stringify(Object.fromEntries(given.map((field) => [field.name, value(field)])));
}

// Outside a dialog there is no place for it in the page, which the next refresh would rewrite.
function toast(message) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "stack", role: "alertdialog" });
  const button = Object.assign(document.createElement("button"), { textContent: "Close" });
  button.dataset.closes = "";
  dialog.append(Object.assign(document.createElement("p"), { className: "error", textContent: message }), button);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

const busy = new WeakSet();

async function act(form, refresh) {
  if (busy.has(form)) return;
  busy.add(form);
  const error = form.querySelector(".error");
  try {
    await call(form.dataset.method ?? "POST", form.dataset.act, body(form), { "Content-Type": "application/json" });
    form.closest("dialog")?.close();
    if (form.dataset.then) location.assign(form.dataset.then);
    else await refresh();
  } catch ({ message }) {
    if (error) Object.assign(error, { textContent: message, hidden: false });
    else toast(message);
  } finally {
    busy.delete(form);
  }
}

export function watchActions(refresh) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.id === "sign-out") dropKey();
    if (form.id !== "sign-in" && !form.dataset.act) return;
    event.preventDefault();
    if (form.dataset.act) return act(form, refresh);
    await keepKey(form.elements.token.value.trim()).catch(dropKey); // the form's own answer says what was wrong
    form.submit();
  });

  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-closes]")) target.closest("dialog").close();
    if (!target.matches("[data-opens]")) return;
    const dialog = document.getElementById(target.dataset.opens);
    dialog.querySelector(".error").hidden = true;
    dialog.showModal();
  });
}
