// Draws the lists. All state is in the address after "#", so every view has a link and survives a reload and Back.
// Text from a run only ever becomes a text node.
"use strict";

const PAGE_ROWS = 100;
const FILTERS = ["q", "status", "env", "cause", "at", "section"];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const { sections, columns, statuses, sharesTests } = JSON.parse(byId("about").textContent);
const dialog = document.querySelector("dialog");
const tests = [];

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat());
  return made;
}

// The address

const stateOf = ({ hash }) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
const currentState = () => stateOf(location);
const filtersOf = (state) => Object.fromEntries(FILTERS.filter((name) => state[name]).map((name) => [name, state[name]]));

function address(state) {
  // With nothing after "#", the browser would jump to the top.
  return `#${String(new URLSearchParams(Object.entries(state).filter(([, value]) => value))) || "overview"}`;
}

const link = (to, attributes, ...children) => element("a", { ...attributes, href: address(to) }, ...children);

// Rows

const badgeOf = ({ status, column }) => [status, sharesTests ? `${columns[column].label}: ${status}` : status];

function testRow(test) {
  const shown = new Map(test.results.flatMap((result) => result.shown ?? []).map((block) => [block[1], block]));
  return { title: test.id, badges: test.results.map(badgeOf), shown: [...shown.values()], link: { test: test.id } };
}

function visibleText(row) {
  return [row.title, ...row.badges.map((badge) => badge[1]), ...row.shown.map((block) => block[1])].join("\n").toLowerCase();
}

function marked(text, words) {
  if (!words.length) return [text];
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  return text.split(pattern).map((part, index) => (index % 2 ? element("mark", {}, part) : part));
}

function drawLines(type, text, words, attributesOf) {
  const lines = text.split("\n").map((line, index) => element("span", attributesOf(line, index), marked(line, words)));
  return element("pre", { class: type }, lines);
}

function drawCommand(text) {
  const shown = element("pre", {}, text);
  const button = element("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(shown);
    await navigator.clipboard?.writeText(text).then(() => (button.textContent = "Copied"), () => {});
  };
  return element("div", { class: "command" }, shown, button);
}

function drawBlock([type, text, ...more], words = []) {
  switch (type) {
    case "heading":
      return element("h4", {}, text);
    case "point": {
      const colon = text.indexOf(":") + 1;
      return element("p", { class: "text" }, element("b", {}, marked(text.slice(0, colon), words)), marked(text.slice(colon), words));
    }
    case "link":
      return element("p", {}, link(more[0], {}, marked(text, words)));
    case "command":
      return drawCommand(text);
    case "output":
      return drawLines(type, text, words, () => ({}));
    case "diff":
      return drawLines(type, text, words, (line) => ({ "data-sign": line.slice(0, 1) }));
    case "source":
      return drawLines(type, text, words, (_, index) => {
        const [first, at] = more;
        return { "data-line": first + index, class: first + index === at && text.includes("\n") ? "at" : "" };
      });
    case "bar": {
      const parts = more[0].map(([status, share]) => element("i", { "data-status": status, style: `width:${100 * share}%` }));
      return element("div", { class: "bar" }, parts);
    }
    default:
      return element("p", { class: type }, marked(text, words));
  }
}

const drawBadge = ([status, text], words = []) => element("span", { class: "badge", "data-status": status }, marked(text, words));

function drawRow(row, words, inTable) {
  const badges = row.badges.map((badge) => drawBadge(badge, words));
  const name = marked(row.title, words);
  const title = row.link ? link(row.link, { class: "title" }, name) : element("span", { class: "title" }, name);
  const blocks = row.shown.map((block) => drawBlock(block, words));
  if (inTable) return element("tr", { class: "row" }, [badges, title, blocks].map((cell) => element("td", {}, cell)));
  return element("div", { class: "row" }, element("div", { class: "head" }, badges, title), blocks);
}

// Sections

function matchingTests({ status, env, cause, at }) {
  const fits = (result) =>
    (!status || result.status === status) &&
    (!env || columns[result.column].label === env) &&
    (!cause || result.cause === cause) &&
    (!at || result.at?.includes(at));
  return status || env || cause || at ? tests.filter((test) => test.results.some(fits)) : tests;
}

function rowsOf(section, filters = {}, words = []) {
  const rows = section.tests ? matchingTests({ ...filters, ...section.tests }) : section.rows;
  return words.length ? rows.filter((row) => words.every((word) => row.text.includes(word))) : rows;
}

function drawSection(section, rows, size, words = []) {
  const head = section.columns && element("tr", {}, section.columns.map((name) => element("th", {}, name)));
  const list = head ? element("table", {}, head) : element("div", {});
  const more = element("button", { type: "button" });
  let shown = 0;
  const show = (amount) => {
    const next = rows.slice(shown, (shown += amount));
    list.append(...next.map((row) => drawRow(section.tests ? testRow(row) : row, words, head)));
    more.hidden = shown >= rows.length;
    more.textContent = `Show more (${number(rows.length - shown)} left)`;
  };
  more.onclick = () => show(PAGE_ROWS);
  show(size);
  const heading = element("h2", {}, `${section.heading} `, element("small", {}, number(rows.length)));
  const note = section.note ? [element("p", { class: "note" }, section.note)] : [];
  return element("section", { "data-key": section.key }, heading, note, list, more);
}

function drawOverview() {
  const filled = sections.map((section) => [section, rowsOf(section)]).filter(([, rows]) => rows.length);
  byId("sections").replaceChildren(...filled.map(([section, rows]) => drawSection(section, rows, section.size)));
  const links = filled.map(([section, rows]) => link({ section: section.key }, {}, `${section.heading} (${number(rows.length)})`));
  document.querySelector("nav").replaceChildren(...links);
}

function drawMatches(filters) {
  const words = (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const onlyTests = filters.status || filters.env || filters.cause || filters.at;
  // The last section has every test, so no other section of tests is needed beside it.
  const wanted = (section) =>
    filters.section ? section.key === filters.section : section === sections.at(-1) || !(onlyTests || section.tests);
  const filled = sections.filter(wanted).map((section) => [section, rowsOf(section, filters, words)]).filter(([, rows]) => rows.length);
  const drawn = filled.map(([section, rows]) => drawSection(section, rows, filled.length > 1 && !section.tests ? 5 : PAGE_ROWS, words));
  byId("matches").replaceChildren(...(drawn.length ? drawn : [element("section", {}, "Nothing matches.")]));
  const heading = sections.find((section) => section.key === filters.section)?.heading ?? filters.section;
  const narrowed = Object.entries({ section: heading, cause: filters.cause, at: filters.at }).filter(([, text]) => text);
  byId("narrowed").replaceChildren(
    ...narrowed.map(([name, text]) => link({ ...filters, [name]: "" }, { class: "badge", "data-status": "", title: "Remove" }, `${text} ×`)),
  );
}

// One test or finding

function testDetail(id) {
  const test = tests.find((test) => test.id === id);
  return test && [
    element("h2", { class: "title" }, id),
    ...test.results.flatMap((result) => {
      const badge = drawBadge(badgeOf(result));
      const blocks = [...(result.shown ?? []).filter(([type]) => type !== "line"), ...(result.detail ?? [])];
      const about = element("p", { class: "where" }, `${columns[result.column].name}, ${result.seconds} s`);
      return [element("h3", {}, badge, ` ${statuses[result.status]}`), about, ...blocks.map((block) => drawBlock(block))];
    }),
  ];
}

function findingDetail(key) {
  const row = sections.flatMap((section) => section.rows).find((row) => row.link?.finding === key);
  const title = row && element("h2", { class: "title head" }, row.badges.map((badge) => drawBadge(badge)), row.title);
  return row && [title, ...[...row.shown, ...row.detail].map((block) => drawBlock(block))];
}

function drawDetail({ test, finding }) {
  if (!test && !finding) return dialog.close();
  const drawn = test ? testDetail(test) : findingDetail(finding);
  byId("detail").replaceChildren(...(drawn ?? [element("p", {}, `This report does not have ${test ?? finding}.`)]));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// Following the address

let drawnFilters;

function draw() {
  const state = currentState();
  const filters = filtersOf(state);
  const isOverview = !Object.keys(filters).length;
  if (drawnFilters !== address(filters)) {
    drawnFilters = address(filters);
    for (const name of ["q", "status", "env"]) byId(name).value = filters[name] ?? "";
    if (!isOverview) drawMatches(filters);
    byId("overview-view").hidden = !isOverview;
    byId("matches-view").hidden = isOverview;
    scrollTo(0, history.state?.scrollY ?? 0);
  }
  drawDetail(state);
}

// The browser would scroll back before the lists are there.
history.scrollRestoration = "manual";
const isReady = () => document.body.getAttribute("aria-busy") === "false";
const keepPlace = () => history.replaceState({ ...history.state, scrollY }, "");

function go(state, { replace = false } = {}) {
  const isSameList = drawnFilters === address(filtersOf(state));
  if (!replace) keepPlace();
  history[replace ? "replaceState" : "pushState"](isSameList ? { scrollY, isOverList: !dialog.open } : null, "", address(state));
  if (isReady()) draw();
}

function listen() {
  for (const name of ["q", "status", "env"]) {
    byId(name).oninput = ({ target }) => {
      const filters = filtersOf(currentState());
      if (name !== "q") delete filters.section;
      // Back leaves a search in one step, not letter by letter.
      go({ ...filters, [name]: target.value }, { replace: name === "q" && Boolean(filters.q) });
    };
  }
  addEventListener("click", (event) => {
    const target = event.target.closest("a");
    if (target && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
      event.preventDefault();
      const to = stateOf(target);
      // A test or a finding opens over the list that it is in.
      go(to.test || to.finding ? { ...filtersOf(currentState()), ...to } : to);
    }
  });
  // Back must not open again what has been closed.
  const close = () => (history.state?.isOverList ? history.back() : go(filtersOf(currentState()), { replace: true }));
  byId("close").onclick = dialog.oncancel = close;
  dialog.onmousedown = ({ target, offsetX, offsetY }) => {
    const isOutside = offsetX < 0 || offsetY < 0 || offsetX > dialog.offsetWidth || offsetY > dialog.offsetHeight;
    if (target === dialog && isOutside) close();
  };
}

async function start() {
  listen();
  for (const row of sections.flatMap((section) => section.rows)) row.text = visibleText(row);
  for (const part of document.querySelectorAll("script.tests")) {
    await new Promise((resume) => setTimeout(resume));
    for (const test of JSON.parse(part.textContent)) tests.push({ ...test, text: visibleText(testRow(test)) });
    part.remove();
  }
  drawOverview();
  draw();
  addEventListener("popstate", draw);
  addEventListener("beforeunload", keepPlace);
  document.body.setAttribute("aria-busy", "false");
}

start();
