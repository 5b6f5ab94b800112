"use strict";
// Filters the rows, and fills one in when it is opened. Text enters the page as text nodes only, and what an agent
// wrote as markup enters only a frame.

const form = document.getElementById("filters");
const list = document.getElementById("rows");
const elements = [...list.children];
const rows = JSON.parse(document.getElementById("data").textContent);
const searchable = new Map();
const MOST_LINES = 60000; // A call takes only so many arguments.
const FIRST_ROWS = 100;
const PICTURES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", avif: "avif", bmp: "bmp", svg: "svg+xml" };
const MARKDOWN_STYLE = `<style>:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif } img { max-width: 100% }
  pre { white-space: pre-wrap } table { border-collapse: collapse } td, th { border: 1px solid #8886; padding: .2em .6em }</style>`;
const asMarkup = { createHTML: (text) => text };
const framed = window.trustedTypes?.createPolicy("frame", asMarkup) ?? asMarkup;
let mostShown = FIRST_ROWS;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function diffClass(line) {
  if (/^(\+\+\+|---) (a\/|b\/|\/dev\/null)/.test(line)) return "file";
  return { "+": "added", "-": "removed", "@": "hunk" }[line[0]];
}

function passage({ heading, text }) {
  return make("div", "", make("h4", "", heading), make("pre", "", text || make("i", "", "empty")));
}

const bytesOf = (data) => Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
const decoded = (data) => new TextDecoder().decode(bytesOf(data));

function pictureAddress([name, , , data] = [""]) {
  const type = PICTURES[name.split(".").pop().toLowerCase()];
  return data && typeof type === "string" ? `data:image/${type};base64,${data}` : "";
}

// The sandbox stops scripts, and the page's policy stops loads. Links and hints could still open a connection, so
// they are taken out. Pictures and style sheets come from the trial's other files.
function frame(markup, name, files) {
  const parsed = new DOMParser().parseFromString(framed.createHTML(markup), "text/html");
  const resolved = (path, from) => { try { return new URL(path, from).href; } catch { return ""; } };
  const beside = (path) => files.find(([other]) => resolved(other, "file:///") === resolved(path, resolved(name, "file:///")));
  for (const link of parsed.querySelectorAll("link[rel=stylesheet]")) {
    const sheet = beside(link.getAttribute("href"))?.[3];
    if (sheet) link.after(Object.assign(parsed.createElement("style"), { textContent: decoded(sheet) }));
  }
  parsed.querySelectorAll("script, link, meta, base, iframe, frame, object, embed, template").forEach((each) => each.remove());
  parsed.querySelectorAll("a, area").forEach((link) => ["href", "xlink:href"].forEach((key) => link.removeAttribute(key)));
  for (const picture of parsed.querySelectorAll("img:not([src^='data:'])")) {
    picture.setAttribute("src", pictureAddress(beside(picture.getAttribute("src"))));
  }
  const element = Object.assign(make("iframe"), { title: name });
  element.setAttribute("sandbox", "");
  element.srcdoc = framed.createHTML(`<!doctype html>${parsed.documentElement.outerHTML}`);
  return element;
}

function preview(shown, files) {
  const [name, , , data, markup] = shown;
  if (pictureAddress(shown)) return Object.assign(make("img"), { src: pictureAddress(shown), alt: name });
  if (markup) return make("div", "frame", frame(MARKDOWN_STYLE + markup, name, files));
  if (!data || !/\.html?$/i.test(name)) return null;
  return make("div", "", make("div", "frame paper", frame(decoded(data), name, files)),
    make("small", "", "Shown without its scripts, its links and anything from the network."));
}

function saver(name, data) {
  const link = Object.assign(make("a", "save", "Save"), { href: "#", download: name.split("/").pop() });
  link.addEventListener("click", () => {
    link.href = URL.createObjectURL(new Blob([bytesOf(data)], { type: "application/octet-stream" }));
  }, { once: true });
  return link;
}

function file(shown, place, all) {
  const [name, change, diff, data] = shown;
  const lines = diff.split("\n").map((line) => make("span", diffClass(line), line + "\n"));
  const more = lines.length > MOST_LINES && `[… ${lines.length - MOST_LINES} lines left out of this page …]`;
  const changes = diff && make("pre", "diff", ...lines.slice(0, MOST_LINES), more);
  const seen = preview(shown, all);
  const folded = make("details", "",
    make("summary", "", make("code", "", name), " ", make("small", "", change), data !== null && saver(name, data)),
    seen, seen && changes ? make("details", "", make("summary", "caption", "As a diff"), changes) : changes);
  folded.open = seen ? place < 10 : all.length === 1 || (all.length <= 5 && lines.length <= 60);
  return make("li", "", folded);
}

// Long text starts short, and opens in place: a box that scrolls inside another is hard to read.
function shorten(box) {
  if (box.textContent.length < 1500 && box.textContent.split("\n").length <= 16) return;
  const button = make("button", "more", "Show all");
  button.addEventListener("click", () => { button.textContent = box.classList.toggle("short") ? "Show all" : "Show less"; });
  box.classList.add("short");
  box.after(button);
}

function mark({ grader, asks, status, notes, evidence }) {
  const chip = make("span", `chip ${status}`, status === "error" ? "no grade" : status);
  const about = [asks && grader, ...notes].filter(Boolean).join(", ");
  return make("li", "", chip, " ", make("b", "", asks || grader), " ", make("small", "", about),
    evidence && make("pre", "", evidence));
}

function step([at, action, tool, summary, failed, skills, output]) {
  const what = !tool ? make("div", "said", summary)
    : make("div", "", make("b", "", tool), " ", failed && make("span", "chip fail", "failed"), " ",
      skills && make("span", "chip loads", `loads ${skills}`), " ", make("code", summary.includes("\n") && "lines", summary),
      output && make("pre", "output", output));
  return make("li", "", make("small", "", at), make("span", `action ${action}`, action), what);
}

function titledList(heading, tag, className, items) {
  return items.length ? make("div", "", make("h4", "", heading), make(tag, className, ...items)) : make("div");
}

// Always five parts, so that those of the arms line up.
function side({ arm, status, label, facts, notes, marks, steps, passages, files }) {
  return make("article", "side",
    make("div", "", make("h3", "", arm, " ", make("span", `chip ${status}`, label)),
      make("ul", "facts", ...facts.map((fact) => make("li", "", fact))),
      ...notes.map((note) => make("p", "note", note))),
    titledList("Checks", "ul", "marks", marks.map(mark)),
    make("div", "", ...passages.slice(0, 1).map(passage)),
    titledList("Files", "ul", "files", files.map(file)),
    make("div", "", titledList("Conversation", "ol", "timeline", steps.map(step)), ...passages.slice(1).map(passage)));
}

function toggled({ target }) {
  if (target.parentElement !== list) return;
  fill(target);
  if (target.open) history.replaceState(null, "", `#${target.id}`);
}

function fill(element) {
  if (element.children.length > 1) return;
  const row = rows[elements.indexOf(element)];
  element.append(make("div", "opened", ...row.given.map(passage), make("div", "sides", ...row.sides.map(side))));
  element.querySelectorAll("pre, code.lines").forEach(shorten);
}

function textOf(row) {
  const sides = row.sides.map((each) => ({ ...each, files: each.files.map((shown) => shown.slice(0, 3)) }));
  const values = (part) => (part && typeof part === "object" ? Object.values(part).map(values).join("\n") : part || "");
  if (!searchable.has(row)) searchable.set(row, values([row.case, row.note, row.scopes, row.given, sides]).toLowerCase());
  return searchable.get(row);
}

function applyFilters() {
  const filter = form.elements.filter.value;
  const scope = form.elements.scope.value;
  const words = form.elements.words.value.toLowerCase().split(/\s+/).filter(Boolean);
  let found = 0;
  rows.forEach((row, number) => {
    const kept = (!filter || row.filters.includes(filter)) && (!scope || row.scopes.includes(scope))
      && words.every((word) => textOf(row).includes(word));
    found += kept;
    elements[number].hidden = !kept || (found > mostShown && !elements[number].open);
  });
  document.getElementById("rest").hidden = found <= mostShown;
  document.getElementById("shown").textContent =
    `${Math.min(found, mostShown)} of ${rows.length} shown, failures first. ↑ and ↓ move, Enter opens.`;
}

function moveFocus(event) {
  const direction = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  if (!direction || !event.target.matches("#rows > details > summary") || event.ctrlKey || event.metaKey || event.altKey) return;
  const visible = elements.filter((element) => !element.hidden);
  const next = visible[visible.indexOf(event.target.parentElement) + direction];
  if (!next) return;
  event.preventDefault();
  next.firstElementChild.focus();
}

function showScope(event) {
  form.reset();
  form.elements.scope.value = event.currentTarget.dataset.scope;
  applyFilters();
}

function openLinked() {
  const result = document.getElementById(location.hash.slice(1))?.closest("details.result");
  if (result) {
    result.open = (result.closest(".passed") ?? result).open = true;
    result.scrollIntoView();
  }
  const linked = elements.find((element) => `#${element.id}` === location.hash);
  if (!linked) return;
  linked.open = true;
  applyFilters();
  if (linked.hidden) form.reset();
  applyFilters();
  linked.scrollIntoView();
}

list.addEventListener("toggle", toggled, true);
list.addEventListener("keydown", moveFocus);
document.getElementById("rest").addEventListener("click", () => { mostShown = Infinity; applyFilters(); });
form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === form.elements.words) return;
  event.preventDefault();
  form.elements.words.focus();
});
document.querySelectorAll("[data-scope]").forEach((link) => link.addEventListener("click", showScope));
addEventListener("hashchange", openLinked);
addEventListener("pageshow", applyFilters); // A browser may have restored the form.
addEventListener("pageshow", openLinked);
form.hidden = false;
openLinked();
