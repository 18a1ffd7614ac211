// Calls the API. The cookie grants only read access, so each call also sends the key from localStorage.

const KEY = "page-key";

// This uses XMLHttpRequest because `fetch` does not report the progress of an upload.
export function call(method, address, body, headers = {}, onProgress = null) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, address);
    request.responseType = "json";
    for (const header of Object.entries({ "X-Page-Key": localStorage.getItem(KEY) ?? "", ...headers })) request.setRequestHeader(...header);
    request.upload.onprogress = onProgress;
    request.onerror = () => reject(new Error("The service does not answer."));
    request.onload = () => {
      const { status, response: answer } = request;
      if (status < 300) resolve(answer);
      else reject(Object.assign(new Error(answer?.detail ?? `The service answered ${status}.`), { errors: answer?.errors }));
    };
    request.send(body);
  });
}

export async function storeKey(token) {
  const answer = await call("POST", "/sign-in/key", null, { Authorization: `Bearer ${token}` });
  localStorage.setItem(KEY, answer.key);
}

export function removeKey() {
  localStorage.removeItem(KEY);
}
