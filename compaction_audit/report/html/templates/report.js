// The page is whole without this script. It adds the filter, the paging, the keys and the choice of theme.
"use strict";
document.documentElement.classList.add("js");

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("\u2019", "'").toLowerCase();
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const cellsOf = (within) => all("tbody:not([hidden]) .cell", within);

// Shows the first of a list's matching items, and the rest on request.
class Pager {
  constructor(list) {
    this.items = [...list.children];
    this.page = Number(list.dataset.page);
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
    for (const item of this.items) item.hidden = !shown.has(item);
    const rest = this.matching.length - shown.size;
    this.button.hidden = !rest;
    this.button.textContent = `Show ${number(this.step)} more${this.step < rest ? ` of ${number(rest)}` : ""}`;
  }
}

class Filter {
  constructor() {
    this.fields = ["search", "show", "kind"].map(byId);
    this.piles = all(".cards").map((list) => new Pager(list));
    this.pager = new Pager(byId("conversations"));
    this.conversations = this.pager.items.map((element) => {
      const about = fold(all(".name, .about.muted", element).map((part) => part.textContent).join(" "));
      const rows = all("tbody", element).map((row) => ({
        element: row,
        flags: row.dataset.flags.split(" "),
        text: `${fold(row.querySelector("th").textContent)} ${row.id.slice(element.id.length)}`,
      }));
      return { element, about, rows, wasOpen: element.open };
    });
    this.only = null;
    this.isActive = false;
    byId("filter").addEventListener("input", () => this.apply());
    byId("filter").addEventListener("submit", (event) => event.preventDefault());
    byId("clear").addEventListener("click", () => {
      this.clear();
      byId("search").focus();
    });
    this.apply();
  }

  clear(only = null) {
    for (const field of this.fields) field.value = "";
    this.only = only;
    this.apply();
  }

  apply() {
    const [search, flag, kind] = this.fields.map((field) => field.value);
    const words = fold(search).split(/\s+/).filter(Boolean);
    const picksRows = Boolean(flag || kind || this.only);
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
          (!this.only || this.only.has(row.element.id)) &&
          wanted.every((word) => row.text.includes(word));
        if (row.element.hidden === matches) row.element.hidden = !matches;
        if (matches) {
          rows.add(row.element.id);
          conversations.add(conversation.element);
        }
      }
    }
    this.pager.select((element) => conversations.has(element));
    for (const pile of this.piles) {
      pile.select((card) => card.dataset.rows.split(" ").some((id) => rows.has(id)));
      pile.button.parentElement.hidden = !pile.matching.length;
    }
    this.openMatches(isActive);
    const found = `${count(rows.size, "line")} in ${count(conversations.size, "conversation")}`;
    byId("matches").textContent = isActive ? found : "";
    byId("clear").hidden = !isActive;
    byId("no-match").hidden = conversations.size > 0;
  }

  // A filter opens what it finds. Clearing it puts back what was open before.
  openMatches(isActive) {
    for (const conversation of this.conversations) {
      const { element } = conversation;
      if (!this.isActive) conversation.wasOpen = element.open;
      element.open = isActive ? !element.hidden : conversation.wasOpen;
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
  panelOf(cell).classList.toggle("open", isOpen);
}

function openCell(cell) {
  const before = openCellIn(cell.closest("table"));
  const top = cell.getBoundingClientRect().top;
  if (before) setOpen(before, false);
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
  const distance = (other) => Math.abs(other.parentElement.cellIndex - cell.parentElement.cellIndex);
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
    const target = event.target.closest(".cell, .card a, [data-only]");
    if (target?.matches(".cell")) {
      if (target.getAttribute("aria-expanded") === "true") setOpen(target, false);
      else openCell(target);
      target.focus();
    } else if (target?.matches("a") && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      if (location.hash !== target.hash) history.pushState(null, "", target.hash);
      reveal(target.hash.slice(1), filter);
    } else if (target?.matches("[data-only]")) {
      filter.clear(new Set(target.closest(".card").dataset.rows.split(" ")));
      reveal(filter.pager.matching[0].id, filter);
    }
  });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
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
