// The sweep file that is being typed on the Submit page. It may hold secrets, so only its author gets it back.

const KEY = "submit-draft";
const { user } = document.body.dataset;

export function readDraft() {
  return JSON.parse(sessionStorage.getItem(KEY)) ?? { text: "", filename: "" };
}

export function storeDraft(text, filename) {
  sessionStorage.setItem(KEY, JSON.stringify({ user, text, filename }));
}

export function removeDraft() {
  sessionStorage.removeItem(KEY);
}

// Every page runs this, since a sign-in may also expire, be revoked, or end in another tab.
if (user !== undefined && user !== readDraft().user) removeDraft();
