import { computedLine, element, lineFor, percent } from "./controls.js";

const SETTLE_MS = 500; // a press that comes sooner was meant for the row before
const POLL_MS = 2000;
const LISTED = 50;
const STOPPED = "The command has stopped. Every saved row is in the file. Start it again, and this page goes on.";
const ABOUT = {
  checked: "This row is checked. Saving changes it in place.",
  incomplete: "This row was checked before the schema gained a field.",
  skipped: "This row was skipped before.",
};
const AUDIT = "This row tests the model, so its answers are not shown.";

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const say = (message) => { byId("message").textContent = message; };

// The tab is kept only across a reload, so that a duplicate of it is another person.
const tab = JSON.parse(sessionStorage.getItem("tab")) ?? { person: crypto.randomUUID(), history: [], drafts: {} };
sessionStorage.removeItem("tab");
let row = { key: null };
let lines = [];
let unseen = new Set(); // the nodes of the lines that have not been on screen
let selected = "";
let dismissed = 0; // notices
let needsRow = false; // the last request for one failed

const sight = new IntersectionObserver((entries) => {
  for (const entry of entries) if (entry.isIntersecting) unseen.delete(entry.target);
});

async function call(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...options, keepalive: path === "leave" }).catch(() => {
    throw new Error(STOPPED);
  });
  const content = await response.json();
  if (!response.ok) throw Object.assign(new Error(content.error), { problems: content.problems, status: response.status });
  return content;
}

function showText(passages) {
  const characters = Array.from(row.text); // offsets count code points
  const parts = [];
  let done = 0;
  for (const [start, end] of [...passages].sort((a, b) => a[0] - b[0])) {
    if (end <= done) continue;
    const from = Math.max(start, done);
    parts.push(characters.slice(done, from).join(""), element("mark", {}, characters.slice(from, end).join("")));
    done = end;
  }
  byId("text").replaceChildren(...parts, characters.slice(done).join(""));
  byId("text").querySelector("mark")?.scrollIntoView({ block: "nearest" });
}

function keepDraft() {
  const values = lines.map((line) => line.read());
  const isEdited = values.some((value, index) => value !== lines[index].first);
  if (isEdited) tab.drafts[row.key] = { version: row.version, values };
  else delete tab.drafts[row.key];
}

function showRow(next) {
  row = next;
  lines = (row.controls ?? []).map((control, index) => lineFor(control, `field-${index}`, copySelection));
  const draft = tab.drafts[row.key];
  for (const [index, line] of lines.entries()) {
    line.first = line.read();
    if (draft?.version === row.version && draft.values.length === lines.length) line.set(draft.values[index]);
    line.node.addEventListener("focusin", () => showText(line.control.passages));
  }
  const shown = lines.filter((line) => !line.node.hidden);
  const isBlank = shown.some((line) => line.control.value === null);
  byId("fields").replaceChildren(...lines.map((line) => line.node));
  byId("about").textContent = [ABOUT[row.state], row.is_audit && isBlank && AUDIT].filter(Boolean).join(" ");
  byId("rest").hidden = shown.filter((line) => line.read() === null && line.empty !== null).length < 2;
  byId("skip").firstChild.textContent = row.state === "checked" ? "Leave as it is" : "Skip";
  byId("uncheck").hidden = row.state !== "checked";
  byId("text").scrollTop = byId("answers").scrollTop = 0;
  say(row.trouble ?? "");
  byId("computed").replaceChildren();
  showComputed();
  selected = "";
  unseen = new Set(shown.map((line) => line.node));
  sight.disconnect();
  for (const node of unseen) sight.observe(node);
  if (!row.key) return byId("text").replaceChildren();
  showText([]);
  const doubt = (line) => 1 - (line.control.probability ?? 1);
  [...shown].sort((a, b) => doubt(b) - doubt(a))[0]?.focus();
}

let computations = 0;
async function showComputed() {
  const turn = ++computations;
  const values = lines.map((line) => line.read());
  const found = row.has_computed ? await call("computed", { key: row.key, values }).catch(() => []) : [];
  if (turn === computations) byId("computed").replaceChildren(...found.map(computedLine));
}

function showProblems(problems) {
  for (const line of lines) line.complain(problems[line.control.name]);
  lines.find((line) => Object.hasOwn(problems, line.control.name))?.focus();
}

async function copySelection(line) {
  try {
    line.set(await call("copied", { name: line.control.name, words: selected }));
    line.complain();
    line.focus();
    showComputed();
  } catch (error) {
    if (error.problems) showProblems(error.problems);
    else say(error.message);
  }
}

function endText({ left, skipped }) {
  if (left) return `No row is free. The ${left} left are with other people, or were skipped.`;
  const rest = skipped ? ` The ${skipped} skipped can be reopened under Rows.` : "";
  return `Every row has been seen. The file is ready for fieldwise fit.${rest}`;
}

async function showProgress() {
  let now;
  try {
    now = await call("progress", { person: tab.person, key: row.key });
  } catch (error) {
    byId("trouble").textContent = error.message;
    dismissed = 0;
    return false;
  }
  if (byId("message").textContent === STOPPED) say("");
  const fitting = now.learning ? " Fitting." : "";
  byId("counts").textContent = `${now.checked} checked, ${now.skipped} skipped, ${now.left} left.${fitting}`;
  byId("accuracy").textContent = now.judged
    ? `Accuracy so far: ${percent(now.accuracy)} (${now.interval.map(percent).join(" to ")}) on ${now.judged} random rows.`
    : "";
  byId("outlook").textContent = now.outlook;
  byId("trouble").textContent = now.trouble;
  byId("notice").hidden = now.notices.length <= dismissed;
  byId("notice").firstChild.textContent = now.notices.at(-1) ?? "";
  byId("notice").lastChild.onclick = () => { dismissed = now.notices.length; byId("notice").hidden = true; };
  if (!row.key && !needsRow && main.ariaBusy !== "true") byId("text").textContent = endText(now);
  return true;
}

function setBusy(isBusy) {
  main.ariaBusy = String(isBusy);
  for (const id of ["save", "skip", "uncheck"]) byId(id).ariaDisabled = String(isBusy || !row.key);
  byId("back").ariaDisabled = String(isBusy || !tab.history.length);
}

// Nothing else is done until `work` has ended and its row has been on screen for a moment.
async function alone(work) {
  if (main.ariaBusy === "true") return;
  setBusy(true);
  const before = row;
  main.classList.toggle("loading", Boolean(row.key));
  try {
    await work();
  } catch (error) {
    if (error.problems) showProblems(error.problems);
    say(error.problems ? "" : error.message);
  }
  main.classList.remove("loading");
  if (row !== before && row.key) await Promise.all([showProgress(), new Promise((done) => setTimeout(done, SETTLE_MS))]);
  setBusy(false);
  if (!row.key) showProgress();
}

async function load(key) {
  needsRow = !row.key;
  const next = await call("row", { person: tab.person, key });
  needsRow = false;
  if (row.key) keepDraft();
  showRow(next);
}

async function send(values, uncheck = false) {
  const { key, version } = row;
  try {
    await call("answer", { person: tab.person, key, version, values, uncheck });
  } catch (error) {
    if (error.status === 409) await load(key);
    throw error;
  }
  delete tab.drafts[key];
  tab.history = [...tab.history.filter((other) => other !== key), key];
  row = { key: null }; // what is on screen until the next row comes cannot be sent again
  await load();
}

function save() {
  const [first] = unseen;
  if (first) {
    first.scrollIntoView({ block: "start" });
    return say("These fields had not been on screen. Check them, and save again.");
  }
  return send(lines.map((line) => line.read()));
}

// Steps through the rows that this tab has answered, newest first.
function back() {
  const place = tab.history.indexOf(row.key);
  const key = tab.history[(place < 0 ? tab.history.length : place) - 1];
  return key ? load(key) : say("You have no earlier row in this tab. Rows lists them all.");
}

function fillRest() {
  for (const line of lines.filter((line) => line.read() === null && line.empty !== null)) {
    line.set(line.empty);
    line.complain();
  }
  byId("rest").hidden = true;
  showComputed();
  (lines.find((line) => line.read() === null) ?? lines.findLast((line) => !line.node.hidden))?.focus();
}

let listings = 0;
async function showRows(count = LISTED) {
  const turn = ++listings;
  if (!byId("rows").open) byId("rows").showModal();
  const items = [];
  try {
    const { rows, total } = await call("rows", { state: byId("state").value, words: byId("words").value, count });
    for (const { key, number, state, text, answers } of rows) {
      const onclick = () => main.ariaBusy === "true" || (byId("rows").close(), alone(() => load(key)));
      const about = element("small", {}, [`${number}. ${state}`, answers].filter(Boolean).join(" · "));
      items.push(element("button", { onclick }, element("span", { dir: "auto" }, text), about));
    }
    const rest = total - rows.length;
    if (rest) items.push(element("button", { onclick: () => showRows(2 * count) }, `Show more of the ${rest} earlier rows`));
    if (!total) items.push(element("p", {}, "No rows."));
  } catch (error) {
    items.push(element("p", {}, error.message));
  }
  if (turn === listings) byId("list").replaceChildren(...items);
}

const ACTIONS = {
  save: () => row.key && alone(save),
  skip: () => row.key && alone(() => send(null)),
  uncheck: () => row.key && alone(() => send(null, true)),
  back: () => alone(back),
  rest: fillRest,
  "show-rows": () => showRows(),
  close: () => byId("rows").close(),
};
for (const [id, action] of Object.entries(ACTIONS)) {
  // However slow a double click is, its second half does nothing. Back changes nothing, and may be hurried.
  byId(id).onclick = (event) => (event.detail < 2 || id === "back") && action();
}
byId("words").oninput = byId("state").oninput = () => showRows();
byId("fields").oninput = byId("fields").onchange = showComputed;
byId("fields").onsubmit = (event) => event.preventDefault();

function move(step) {
  const inputs = [...byId("fields").querySelectorAll(".field:not([hidden]) :is(select, textarea, input:not(.none))")];
  inputs.at((inputs.indexOf(document.activeElement) + step) % inputs.length)?.focus();
}

function cycle(select, step) {
  const options = [...select.options].filter((option) => !option.disabled);
  const place = options.indexOf(select.selectedOptions[0]);
  options.at(place < 0 ? Math.min(step, 0) : (place + step) % options.length).selected = true;
  select.dispatchEvent(new Event("input", { bubbles: true }));
}

function actionFor({ key, code, altKey, ctrlKey, shiftKey, repeat, target }) {
  const once = (action) => () => repeat || action();
  const shortcut = altKey && !ctrlKey && { KeyS: "skip", KeyZ: "back", KeyN: "rest", KeyL: "show-rows" }[code];
  const vertical = { ArrowUp: -1, ArrowDown: 1 }[key];
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const usesArrows = /date|time/.test(target.type) || (target.type === "textarea" && target.value.includes("\n"));
  if (key === "Enter" && target.tagName === "BUTTON") return repeat && (() => {});
  if (key === "Enter" && !shiftKey) return once(ACTIONS.save);
  if (shortcut) return once(ACTIONS[shortcut]);
  if (vertical && !altKey && !usesArrows) return () => move(vertical);
  if (sideways && target.tagName === "SELECT") return () => cycle(target, sideways);
}

document.addEventListener("keydown", (event) => {
  const action = !event.isComposing && !byId("rows").open && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});

// The words are kept, since pressing a button may end the selection.
document.addEventListener("selectionchange", () => {
  const selection = getSelection();
  if (selection.isCollapsed || !byId("text").contains(selection.getRangeAt(0).commonAncestorContainer)) return;
  selected = selection.toString().trim();
  for (const button of document.querySelectorAll(".copy")) button.hidden = !selected;
});

addEventListener("pagehide", () => {
  if (row.key) keepDraft();
  sessionStorage.setItem("tab", JSON.stringify({ ...tab, reopened: row.version ? row.key : null }));
  call("leave", { person: tab.person }).catch(() => {});
});

setInterval(async () => (await showProgress()) && !row.key && alone(() => load()), POLL_MS);
main.ariaBusy = "false";
alone(() => load(tab.reopened));
