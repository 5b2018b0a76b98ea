// Tabs, the theme, and the address bar, which names the view so that links and Back work.

const panel = document.getElementById("view");
const tabs = new Map([...VIEWS].filter(([key]) => DATA.summary || key === "batch").map(([key, [title]]) =>
  [key, el("button", { type: "button", role: "tab", id: `tab-${key}`, onclick: () => show(key) }, title)]));

function show(key, argument) {
  history.pushState(null, "", `#${key}${argument ? `/${encodeURIComponent(argument)}` : ""}`);
  render();
  scrollTo(0, 0);
}

function render() {
  const [wanted, argument] = location.hash.slice(1).split("/");
  const key = tabs.has(wanted) ? wanted : [...tabs.keys()][0];
  for (const [other, tab] of tabs) {
    tab.setAttribute("aria-selected", other === key);
    tab.tabIndex = other === key ? 0 : -1;
  }
  const hadFocus = panel.contains(document.activeElement);
  panel.querySelectorAll(".js-plotly-plot").forEach((node) => Plotly.purge(node));
  panel.setAttribute("aria-labelledby", `tab-${key}`);
  const content = VIEWS.get(key)[1](argument && decodeURIComponent(argument));
  panel.replaceChildren(...content.flat().filter(Boolean));
  if (hadFocus) panel.focus({ preventScroll: true });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  document.getElementById("theme").textContent = theme === "dark" ? "Light" : "Dark";
  render();
}

document.getElementById("tabs").append(...tabs.values());
document.getElementById("tabs").addEventListener("keydown", (press) => {
  const all = [...tabs.values()];
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[press.key];
  if (!direction) return;
  const next = all.at((all.indexOf(document.activeElement) + direction) % all.length);
  next.focus();
  next.click();
});
document.getElementById("theme").onclick = () => setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
addEventListener("popstate", render);
setTheme(matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
