// The losses and the grid are there without this script. It adds what opens, the filter, the paging and the keys.
"use strict";
document.documentElement.classList.add("js");

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("\u2019", "'").toLowerCase();
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const cellsOf = (within) => all("tbody:not([hidden]) .cell", within);

// A text that shows only on request is stored once, and its places name it by number.
let texts;
const stored = (place) => (texts ??= [...byId("texts").content.children])[place.dataset.t].textContent;

function fill(within) {
  for (const place of all("[data-t]:empty", within)) place.textContent = stored(place);
}

// The words that a reader can see in an element, or will once it is open. Commands and ids are not among them.
function wordsOf(node) {
  if (node.nodeType === Node.TEXT_NODE) return node.data;
  if (node.matches(".actions, .next, .id")) return "";
  if (node.dataset.t) return stored(node);
  return [...node.childNodes].map(wordsOf).join("") + (node.matches("del, ins") ? "" : " ");
}

// Shows the first of a list's matching items, and the rest on request.
class Pager {
  constructor(list) {
    this.items = [...list.children];
    this.page = Number(list.dataset.page);
    this.noun = list.dataset.noun;
    list.classList.add("paged");
    this.button = list.nextElementSibling;
    this.button.addEventListener("click", () => {
      const next = this.matching[this.limit];
      this.limit += this.step;
      this.draw();
      next.querySelector("summary, a").focus();
    });
  }

  get step() {
    return Math.min(Math.max(this.limit, 20), this.matching.length - this.limit);
  }

  select(matches) {
    this.matching = this.items.filter(matches);
    this.limit = this.page;
    this.draw();
  }

  reach(item) {
    this.limit = Math.max(this.limit, this.matching.indexOf(item) + 1);
    this.draw();
  }

  draw() {
    const shown = new Set(this.matching.slice(0, this.limit));
    for (const item of this.items) item.classList.toggle("off", !shown.has(item));
    const rest = this.matching.length - shown.size;
    this.button.hidden = !rest;
    const more = this.noun ? count(this.step, `more ${this.noun}`) : `${number(this.step)} more`;
    this.button.textContent = `Show ${more}${this.step < rest ? ` of ${number(rest)}` : ""}`;
  }
}

class Filter {
  constructor() {
    this.fields = ["search", "show", "kind"].map(byId);
    this.piles = all(".cards").map((list) => new Pager(list));
    this.cases = new Map(all(".card").map((card) => [card, new Pager(card.querySelector("ul"))]));
    this.pager = new Pager(byId("conversations"));
    this.conversations = this.pager.items.map((element) => {
      const about = fold(all(".name, .about.muted", element).map((part) => part.textContent).join(" "));
      const rows = all("tbody", element).map((row) => ({
        element: row,
        flags: row.dataset.flags.split(" "),
        id: row.id.slice(element.id.length + 1),
      }));
      return { element, about, rows, wasOpen: element.open };
    });
    this.isActive = false;
    byId("filter").addEventListener("input", () => this.apply());
    byId("filter").addEventListener("submit", (event) => event.preventDefault());
    byId("clear").addEventListener("click", () => {
      this.clear();
      byId("search").focus();
    });
    this.apply();
  }

  clear() {
    for (const field of this.fields) field.value = "";
    this.apply();
  }

  // Made at the first search. A line is found by its row, its evidence and its card.
  index() {
    if (this.words) return;
    const rows = this.conversations.flatMap((conversation) => conversation.rows);
    this.words = new Map(rows.map(({ element }) => [element.id, fold(wordsOf(element))]));
    for (const card of all(".case:not(:has(.wiped))")) {
      this.words.set(card.dataset.rows, this.words.get(card.dataset.rows) + fold(wordsOf(card)));
    }
  }

  apply() {
    const [search, flag, kind] = this.fields.map((field) => field.value);
    const words = fold(search).split(/\s+/).filter(Boolean);
    const picksRows = Boolean(flag || kind);
    if (words.length) this.index();
    const isActive = picksRows || words.length > 0;
    const rows = new Set();
    const conversations = new Set();
    for (const conversation of this.conversations) {
      const wanted = words.filter((word) => !conversation.about.includes(word));
      if (!picksRows && !wanted.length) conversations.add(conversation.element);
      for (const row of conversation.rows) {
        const matches =
          (!flag || row.flags.includes(flag)) &&
          (!kind || row.element.dataset.kind === kind) &&
          wanted.every((word) => word === row.id || this.words.get(row.element.id).includes(word));
        if (row.element.hidden === matches) row.element.hidden = !matches;
        if (matches) {
          rows.add(row.element.id);
          conversations.add(conversation.element);
        }
      }
    }
    this.pager.select((element) => conversations.has(element));
    for (const cases of this.cases.values()) cases.select((one) => one.dataset.rows.split(" ").some((id) => rows.has(id)));
    for (const pile of this.piles) {
      pile.select((card) => this.cases.get(card).matching.length);
      pile.button.parentElement.classList.toggle("off", !pile.matching.length);
    }
    this.openMatches(isActive);
    this.openEvidence(words, rows);
    const found = `${count(rows.size, "line")} in ${count(conversations.size, "conversation")}`;
    byId("matches").textContent = isActive ? found : "";
    byId("clear").hidden = !isActive;
    byId("no-match").hidden = conversations.size > 0;
  }

  // Where a word stands only in the evidence, that is opened, or the match would look like a fault.
  openEvidence(words, rows) {
    for (const cell of this.opened ?? []) setOpen(cell, false);
    this.opened = [...rows].slice(0, 20).flatMap((id) => {
      const lacking = words.filter((word) => !fold(byId(id).querySelector("th").textContent).includes(word));
      const has = (cell) => lacking.some((word) => fold(wordsOf(panelOf(cell))).includes(word));
      return all(".cell", byId(id)).find(has) ?? [];
    });
    for (const cell of this.opened) setOpen(cell, true);
  }

  // A filter opens what it finds. Clearing it puts back what was open before.
  openMatches(isActive) {
    for (const conversation of this.conversations) {
      const { element } = conversation;
      if (!this.isActive) conversation.wasOpen = element.open;
      element.open = isActive ? !element.matches(".off") : conversation.wasOpen;
      if (element.open) keepOneTabStop(element);
    }
    this.isActive = isActive;
  }
}

// A grid is one stop for Tab. The arrow keys move inside it.
function keepOneTabStop(conversation, cell = cellsOf(conversation)[0]) {
  for (const other of all('.cell:not([tabindex="-1"])', conversation)) other.tabIndex = -1;
  if (cell) cell.tabIndex = 0;
}

const panelOf = (cell) => byId(cell.getAttribute("aria-controls"));
const openCellIn = (table) => table.querySelector('.cell[aria-expanded="true"]');

function setOpen(cell, isOpen) {
  cell.setAttribute("aria-expanded", isOpen);
  fill(panelOf(cell));
  panelOf(cell).classList.toggle("open", isOpen);
}

function openCell(cell) {
  const top = cell.getBoundingClientRect().top;
  for (const other of all('.cell[aria-expanded="true"]', cell.closest("table"))) setOpen(other, false);
  setOpen(cell, true);
  // Closing a panel further up must not pull the cell from under the pointer.
  scrollBy(0, cell.getBoundingClientRect().top - top);
  // The cell comes last, so that it stays in view when the panel is taller than the window.
  for (const part of [panelOf(cell).querySelector("div"), cell]) part.scrollIntoView({ block: "nearest" });
}

function neighbour(cell, key) {
  const row = cell.closest("tbody");
  const inRow = all(".cell", row);
  const rows = all("tbody:not([hidden])", cell.closest("table"));
  const from = cell.getBoundingClientRect().left + 1;
  const distance = (other) => {
    const { left, right } = other.getBoundingClientRect();
    return Math.max(left - from, from - right, 0);
  };
  const nearestIn = (other) => other && all(".cell", other).sort((a, b) => distance(a) - distance(b))[0];
  const moves = {
    ArrowLeft: () => inRow[inRow.indexOf(cell) - 1],
    ArrowRight: () => inRow[inRow.indexOf(cell) + 1],
    ArrowUp: () => nearestIn(rows[rows.indexOf(row) - 1]),
    ArrowDown: () => nearestIn(rows[rows.indexOf(row) + 1]),
    Home: () => inRow[0],
    End: () => inRow.at(-1),
  };
  return key in moves ? (moves[key]() ?? cell) : null;
}

function onKeyInGrid(event, cell) {
  const open = openCellIn(cell.closest("table"));
  const next = neighbour(cell, event.key);
  if (next) {
    event.preventDefault();
    if (open) openCell(next);
    next.focus();
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
  } else if (event.key === "Escape" && open) {
    setOpen(open, false);
  }
}

// A link may name a cell that the filter, the paging or a closed conversation hides.
function reveal(id, filter) {
  const target = byId(id);
  const conversation = target?.closest(".conversation");
  if (!conversation) return;
  if (!filter.pager.matching.includes(conversation) || target.closest("tbody")?.hidden) filter.clear();
  filter.pager.reach(conversation);
  conversation.open = true;
  const cell = cellsOf(conversation).find((one) => one.getAttribute("aria-controls") === id);
  if (cell) openCell(cell);
  const focus = cell ?? conversation.querySelector("summary");
  focus.scrollIntoView({ block: "center", inline: "nearest" });
  focus.focus();
}

async function copy(button) {
  fill(button);
  const code = Object.assign(document.createElement("code"), { textContent: button.querySelector("code").textContent });
  const note = document.querySelector(".copied") ?? Object.assign(document.createElement("p"), { className: "copied", role: "status" });
  note.replaceChildren();
  button.parentElement.append(note);
  try {
    await navigator.clipboard.writeText(code.textContent);
    note.append("Copied. Run it in a terminal: ", code);
  } catch {
    note.append("The browser would not copy it. Copy it from here: ", code);
    getSelection().selectAllChildren(code);
  }
}

function openWindow(id, line) {
  const dialog = byId("window");
  dialog.replaceChildren(byId(id).content.cloneNode(true));
  fill(dialog);
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[data-close]").focus();
  if (line) choose(line);
}

// Brings a line and what is left of it into view. The side that was clicked stays where it is.
function choose(line, from) {
  for (const mark of all("#window .chosen")) mark.classList.remove("chosen");
  for (const tag of all(`#window [data-n="${line}"]`)) {
    tag.parentElement.classList.add("chosen");
    if (tag.closest(".pane") !== from) tag.scrollIntoView({ block: "center" });
  }
}

function startGrids() {
  const filter = new Filter();
  const onToggle = ({ target }) => {
    if (target.open && !target.querySelector('tbody:not([hidden]) .cell[tabindex="0"]')) keepOneTabStop(target);
  };
  byId("conversations").addEventListener("toggle", onToggle, true);
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(".cell")) keepOneTabStop(target.closest(".conversation"), target);
  });
  document.addEventListener("click", (event) => {
    const target = event.target.closest(".cell, .card a, .copy, [data-window], [data-close], #window mark");
    if (target?.matches(".cell")) {
      if (target.getAttribute("aria-expanded") === "true") setOpen(target, false);
      else openCell(target);
      target.focus();
    } else if (target?.matches("a") && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      if (location.hash !== target.hash) history.pushState(null, "", target.hash);
      reveal(target.hash.slice(1), filter);
    } else if (target?.matches(".copy")) {
      copy(target);
    } else if (target?.matches("[data-window]")) {
      openWindow(target.dataset.window, target.dataset.line);
    } else if (target?.matches("[data-close]")) {
      byId("window").close();
    } else if (target?.matches("mark")) {
      choose((event.target.closest(".tag") ?? target.querySelector(".tag")).dataset.n, target.closest(".pane"));
    }
  });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId("window").open) return;
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      byId("search").focus();
      byId("search").select();
    } else if (event.target.matches(".cell")) {
      onKeyInGrid(event, event.target);
    } else if (event.key === "Escape" && event.target.matches("input")) {
      filter.clear();
    }
  });
  // Not before `load`: until then the browser follows the link itself, and takes the focus away.
  for (const event of ["load", "hashchange"]) {
    addEventListener(event, () => setTimeout(() => reveal(location.hash.slice(1), filter)));
  }
}

function startTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const tell = () => byId("theme").setAttribute("aria-pressed", isDark());
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    tell();
  });
  system.addEventListener("change", tell);
  tell();
}

document.addEventListener("DOMContentLoaded", () => {
  startTheme();
  if (byId("filter")) startGrids();
});
