// The frame around every page, and the choice of page by the address's fragment.

import { address, follow, shared } from "./api.js";
import { comparePage } from "./compare.js";
import { fill, h, icon, notice } from "./dom.js";
import { number } from "./format.js";
import { inboxPage } from "./inbox.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";

const main = h("main", { tabindex: -1 });
const problems = new Map();
const problemBar = h(".problems", { role: "alert" });
const badge = h("span.badge");
const places = { runs: h("a", { href: "#" }, "Runs"), inbox: h("a", { href: address({ inbox: "" }) }, "Inbox", badge) };
let current;

function navigate() {
  const params = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const build =
    shared || params.run ? runPage : params.compare ? comparePage : "inbox" in params ? inboxPage : runsPage;
  if (build === runPage && current?.build === runPage && (shared || current.run === params.run))
    return current.update(params);
  current?.leaving.abort();
  problems.clear();
  fill(problemBar);
  const leaving = new AbortController();
  current = { ...build(params, leaving.signal), build, leaving, run: params.run };
  fill(main, current.element).focus();
  document.title = `${current.title} · Stretto`;
  places.runs.ariaCurrent = build !== inboxPage;
  places.inbox.ariaCurrent = build === inboxPage;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  if (!shared) localStorage.theme = dataset.theme;
}

addEventListener("hashchange", navigate);
addEventListener("problem", ({ detail: { source, message } }) => {
  if ((problems.get(source) ?? "") === message) return;
  problems.set(source, message);
  fill(
    problemBar,
    [...new Set(problems.values())].map((text) => text && notice("failed", text)),
  );
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});

document.body.append(
  h(
    "header.top",
    h("a.brand", { href: "#" }, icon("logo"), "Stretto"),
    shared ? h("span.muted", "A shared run") : h("nav", { "aria-label": "Pages" }, Object.values(places)),
    h("button.plain", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
  ),
  problemBar,
  main,
);
navigate();
if (!shared) {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  follow("waiting", {}, new AbortController().signal, (count) => fill(badge, count > 0 && number(count)), 1500);
}
