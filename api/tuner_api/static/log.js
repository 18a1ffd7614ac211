// Shows a trial's log. It scrolls to new output only while the user is at the bottom.

const MAX_CHARACTERS = 200000;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

let cursor = 0;
let text = "";
let isFetching = false;

// Shows the text as a terminal would: where a progress bar rewrites its line, only the last version remains.
function collapsed(raw) {
  const latest = (line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1);
  return raw.replace(ESCAPES, "").replaceAll("\r\n", "\n").split("\n").map(latest).join("\n");
}

export async function refreshLog() {
  const log = document.querySelector("[data-log]");
  if (!log || isFetching) return;
  isFetching = true;
  try {
    const response = await fetch(`${log.dataset.log}?cursor=${cursor}&tail=${MAX_CHARACTERS}`);
    const more = await response.text();
    if (!response.ok || !more) return;
    cursor = response.headers.get("X-Next-Cursor");
    text = collapsed(text + more).slice(-MAX_CHARACTERS);
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    const shown = log.firstChild;
    // Appending keeps the user's selection.
    if (shown && text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
    else log.textContent = text;
    if (follows) log.scrollTop = log.scrollHeight;
  } finally {
    isFetching = false;
  }
}
