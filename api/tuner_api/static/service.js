// Calls the API. The cookie grants only read access, so each call also sends the key from localStorage.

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

export async function storeKey(token) {
  const answer = await call("POST", "/sign-in/key", null, { Authorization: `Bearer ${token}` });
  localStorage.setItem(KEY, answer.key);
}

export function removeKey() {
  localStorage.removeItem(KEY);
}
