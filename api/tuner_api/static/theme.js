// This runs before the first paint, so that the page never flashes in the wrong theme.

document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", ({ target }) => {
  if (target.id !== "theme") return;
  const root = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.colorScheme || system) === "dark" ? "light" : "dark";
  root.colorScheme = next === system ? "" : next;
  localStorage.setItem("theme", root.colorScheme);
  dispatchEvent(new Event("themechange"));
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themechange")));
