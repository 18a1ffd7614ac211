// Calls to the service. The key lets this origin act, where the cookie alone only lets it look.

const KEY = "page-key";

export async function call(method, address, body, headers = {}) {
  let response;
  try {
    response = await fetch(address, { method, body, headers: { "X-Page-Key": localStorage.getItem(KEY) ?? "", ...headers } });
  } catch {
    throw new Error("The service does not answer.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw Object.assign(new Error(answer?.detail ?? `The service answered ${response.status}.`), { errors: answer?.errors });
}

export async function keepKey(token) {
  const answer = await call("POST", "/sign-in/key", null, { Authorization: `Bearer ${token}` });
  localStorage.setItem(KEY, answer.key);
}

export function dropKey() {
  localStorage.removeItem(KEY);
}
