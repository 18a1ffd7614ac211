// The form that submits a sweep. It validates the file as the user types, and links each error to its line.

import { readDraft, removeDraft, storeDraft } from "./draft.js";
import { call } from "./service.js";

const CHECK_AFTER_MS = 400;
// These paths are not uploaded at all. The service drops the other files that `tuner submit` would skip.
const EXCLUDED_PATHS = /(^|\/)(\.git|\.venv|venv|node_modules|__pycache__|\.env(\.[^/]*)?)(\/|$)/;

const [form, text, validation, submitError, runCap] = ["submit", "text", "validation", "submit-error", "run-cap"].map((id) => document.getElementById(id));
const [opener, files, folder, uploading] = ["open", "files", "folder", "uploading"].map((id) => document.getElementById(id));
let idempotencyKey; // a second click or a retry reuses it, and so creates no second sweep
let checks = 0;
let { filename } = readDraft(); // of the file that was opened, which names a sweep that has no `name`

function selectLine(number) {
  const lines = text.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((length, line) => length + line.length + 1, 0);
  text.focus();
  text.setSelectionRange(start, start + (lines[number - 1]?.length ?? 0));
  text.scrollTo(0, (number - 0.5) * parseFloat(getComputedStyle(text).lineHeight) - text.clientHeight / 2);
}

function show({ errors = [], warnings = [], trials }) {
  const item = (className, ...contents) => {
    const element = Object.assign(document.createElement("li"), { className });
    element.append(...contents);
    return element;
  };
  const lineButton = (line) =>
    Object.assign(document.createElement("button"), { type: "button", className: "plain", textContent: `line ${line}`, onclick: () => selectLine(line) });
  validation.replaceChildren(
    ...errors.map(({ key, line, message }) => item("error", ...(line ? [lineButton(line), " "] : []), key ? `${key}: ${message}` : message)),
    ...warnings.map((warning) => item("notice", warning)),
    ...(trials ? [item("good", `The sweep file is valid, and plans ${trials.toLocaleString()} trial${trials > 1 ? "s" : ""}.`)] : []),
  );
  text.setAttribute("aria-invalid", errors.length > 0);
}

function query(more = {}) {
  return new URLSearchParams({ ...(runCap.value && { run_cap: runCap.value }), ...more });
}

async function check() {
  const checkNumber = ++checks;
  const found = text.value.trim() ? await call("POST", `/api/v1/sweeps/validate?${query()}`, text.value) : {};
  if (checkNumber === checks) show(found);
  return found;
}

function showError({ message, errors }) {
  Object.assign(submitError, { textContent: message, hidden: false });
  if (errors) show({ errors });
}

async function upload() {
  const inFolder = [...folder.files].map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, ""), file]);
  const chosen = [...inFolder.filter(([path]) => !EXCLUDED_PATHS.test(path)), ...[...files.files].map((file) => [file.name, file])];
  if (!chosen.length) return {};
  const body = new FormData();
  for (const [path, file] of chosen) body.append("file", file, path);
  const bar = uploading.querySelector("progress");
  uploading.hidden = false;
  const showProgress = ({ loaded, total }) => (bar.value = loaded / total);
  return call("POST", "/api/v1/code", body, {}, showProgress).finally(() => (uploading.hidden = true));
}

async function submit() {
  const { errors, needs } = await check();
  if (errors?.length) return text.focus();
  const code = await upload();
  if (needs && !code.code) throw new Error(`Choose the code that holds ${needs}.`);
  idempotencyKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  const sweep = await call("POST", `/api/v1/sweeps?${query({ ...code, filename })}`, text.value, { "Idempotency-Key": idempotencyKey });
  removeDraft();
  location.assign(`/sweeps/${sweep.id}`);
}

// Some Windows tools save UTF-16. TextDecoder cannot choose an encoding from the byte-order mark, and
// FileReader, which can, does not report invalid bytes.
async function decoded(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is neither UTF-8 nor UTF-16: save it as UTF-8.`);
  }
}

let typing;
form?.addEventListener("input", async ({ target }) => {
  [idempotencyKey, submitError.hidden] = [null, true];
  if (target === opener && opener.files.length) {
    const [file] = opener.files;
    opener.value = ""; // otherwise, choosing the same file again would cause no event
    await decoded(file).then((content) => ([text.value, filename] = [content, file.name]), showError);
  }
  if (!text.value) filename = "";
  storeDraft(text.value, filename);
  clearTimeout(typing);
  typing = setTimeout(() => check().catch(showError), CHECK_AFTER_MS);
});

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(typing);
  submitError.hidden = true;
  await submit().catch(showError);
});

if (form) {
  text.value ||= readDraft().text;
  // After Back, the browser may show this page as it was left, though its user has signed out since.
  addEventListener("pageshow", ({ persisted }) => persisted && (text.value = readDraft().text));
  check().catch(showError);
}
