// A trial's log. It follows the end for as long as the reader stays there.

const MOST_CHARACTERS = 200000;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

let cursor = 0;
let text = "";
let isFetching = false;

// As a terminal would show it: of a progress bar that rewrites its line, only the latest state.
function collapsed(raw) {
  const latest = (line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1);
  return raw.replace(ESCAPES, "").replaceAll("\r\n", "\n").split("\n").map(latest).join("\n");
}

export async function refreshLog() {
  const log = document.querySelector("[data-log]");
  if (!log || isFetching) return;
  isFetching = true;
  try {
    const response = await fetch(`${log.dataset.log}?cursor=${cursor}&tail=${MOST_CHARACTERS}`);
    const more = await response.text();
    if (!response.ok || !more) return;
    cursor = response.headers.get("X-Next-Cursor");
    text = collapsed(text + more).slice(-MOST_CHARACTERS);
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    const shown = log.firstChild;
    if (shown && text.startsWith(shown.data)) shown.appendData(text.slice(shown.length)); // which keeps a selection
    else log.textContent = text;
    if (follows) log.scrollTop = log.scrollHeight;
  } finally {
    isFetching = false;
  }
}
