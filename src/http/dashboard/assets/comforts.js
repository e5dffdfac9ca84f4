
// The theme, the `/` key, and the readout over a chart.

// This runs before the first paint, so the wrong theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

addEventListener("click", ({ target }) => {
  if (target.id !== "theme") return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = other === system ? "" : other;
  localStorage.setItem("theme", document.documentElement.dataset.theme);
});

addEventListener("keydown", (event) => {
  const search = $("[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input:not([type=checkbox]), textarea")) return;
  event.preventDefault();
  search.select();
});

addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const tip = $("#tip");
  if (!tip) return;
  tip.hidden = !target.dataset?.tip;
  if (tip.hidden) return;
  tip.textContent = target.dataset.tip;
  tip.style.left = `${Math.min(clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.max(8, clientY - tip.offsetHeight - 10)}px`;
});

addEventListener("DOMContentLoaded", () => $(".top [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" }));
