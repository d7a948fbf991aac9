// Light or dark: the system's choice, until the user makes one.

import { byId } from "./dom.js";

const THEME_KEY = "cellwright.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export function installTheme(onChange) {
  const root = document.documentElement;

  function apply() {
    root.dataset.theme = localStorage.getItem(THEME_KEY) ?? (system.matches ? "dark" : "light");
    byId("theme").setAttribute("aria-pressed", root.dataset.theme === "dark");
    onChange();
  }

  byId("theme").onclick = () => {
    localStorage.setItem(THEME_KEY, root.dataset.theme === "dark" ? "light" : "dark");
    apply();
  };
  system.onchange = apply;
  apply();
}
