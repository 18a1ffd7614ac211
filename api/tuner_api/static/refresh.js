// Keeps the parts marked data-live up to date, by fetching the page again.

const INTERVAL_MS = 2000;
const shown = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part, part.innerHTML]));

function update(part, html) {
  // Replacing a part would drop the reader's selection.
  if (html === shown.get(part) || !getSelection().isCollapsed) return;
  const open = [...part.querySelectorAll("details[open]")].map((details) => details.id);
  const scrolled = part.querySelector(".scroll")?.scrollLeft;
  const focusable = () => [...part.querySelectorAll("a, summary")];
  const focused = focusable().indexOf(document.activeElement);
  part.innerHTML = html;
  shown.set(part, html);
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  part.querySelector(".scroll")?.scrollTo(scrolled, 0);
  focusable()[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    if (document.hidden) return;
    const response = await fetch(location.href);
    if (response.status === 401 || response.status === 404) return location.reload();
    offline.hidden = response.ok;
    if (!response.ok) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of shown.keys()) update(part, page.getElementById(part.id).innerHTML);
  } catch {
    offline.hidden = false;
  } finally {
    setTimeout(refresh, INTERVAL_MS);
  }
}

if (shown.size) setTimeout(refresh, INTERVAL_MS);
