// What users wrote reaches the page through textContent and value alone.
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const percent = (share) => `${Math.round(share * 100)}%`;
let row = { id: null };
let readers = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function request(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The command has stopped. Every saved row is in the file; start it again to go on.");
  });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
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

// Gives the input, and a function that reads its cell.
function inputFor(control, id) {
  if (control.members) {
    let held = [];
    try { held = JSON.parse(control.value).map((member) => JSON.stringify(member)); } catch { /* none */ }
    const boxes = control.members.map((member) =>
      element("input", { type: "checkbox", value: member, checked: held.includes(JSON.stringify(JSON.parse(member))) }));
    const set = element("fieldset", { id }, ...boxes.map((box) => element("label", {}, box, ` ${JSON.parse(box.value)}`)));
    let cell = control.value;
    set.onchange = () => { cell = `[${boxes.filter((box) => box.checked).map((box) => box.value).join(", ")}]`; };
    return [set, () => cell];
  }
  const cells = control.options && [...new Set([...control.options, control.value])];
  const input = cells
    ? element("select", { id }, ...cells.map((cell) => new Option(cell || "(none)", cell)))
    : element("textarea", { id, rows: 1, placeholder: "(none)", dir: "auto" });
  input.value = control.value;
  return [input, () => input.value];
}

function showRow() {
  readers = [];
  byId("message").textContent = row.trouble ?? "";
  byId("save").disabled = byId("skip").disabled = !row.id;
  if (!row.id) {
    byId("text").textContent = "Every row has been seen. The file is ready for fieldwise fit.";
    return byId("fields").replaceChildren();
  }
  const lines = row.controls.map((control, index) => {
    const [input, read] = inputFor(control, `field-${index}`);
    readers.push(read);
    const name = element("span", { className: "name" }, control.name);
    const label = element("label", { htmlFor: input.id }, name, element("small", {}, control.description));
    const chance = element("span", { className: "chance" }, control.probability === null ? "" : percent(control.probability));
    chance.classList.toggle("low", control.probability < 0.8);
    const line = element("div", { className: "field" }, label, input, chance);
    line.classList.toggle("stated", !["", "false", "[]"].includes(control.value));
    line.addEventListener("focusin", () => showText(control.passages));
    return line;
  });
  byId("fields").replaceChildren(...lines);
  byId("text").scrollTop = 0;
  showText([]);
  const chances = row.controls.map((control) => control.probability ?? 0);
  lines[chances.indexOf(Math.min(...chances))]?.querySelector("select, textarea, input").focus();
}

async function showProgress() {
  const now = await request("progress");
  const fitting = now.learning ? " Fitting." : "";
  byId("counts").textContent = `${now.checked} checked, ${now.skipped} skipped, ${now.left} left.${fitting} ${now.trouble}`;
  byId("accuracy").textContent = now.judged
    ? `Accuracy so far: ${percent(now.accuracy)} (${now.interval.map(percent).join(" to ")}) on ${now.judged} random rows.`
    : "";
  const bound = `An error bound of ${+(now.max_error * 100).toFixed(2)}%`;
  byId("outlook").textContent =
    now.more === null ? `${bound} needs better accuracy first.`
    : now.more ? `${bound} takes about ${now.more} more rows${now.more > now.left ? ", which this file lacks" : ""}.`
    : `${bound} is within reach: try fit with --max-error ${now.max_error}.`;
}

async function act(path, body) {
  if (path && main.ariaBusy === "true") return; // a key that is held down must not accept rows unseen
  main.ariaBusy = "true";
  try {
    if (path) await request(path, body);
    row = await request("row");
    showRow();
    showProgress().catch(() => {});
  } catch (error) {
    byId("message").textContent = error.message;
  }
  main.ariaBusy = "false";
}

const save = () => row.id && act("answer", { id: row.id, values: readers.map((read) => read()) });
const skip = () => row.id && act("answer", { id: row.id, values: null });
const undo = () => act("undo", {});
byId("save").onclick = save;
byId("skip").onclick = skip;
byId("undo").onclick = undo;

function move(step) {
  const inputs = [...byId("fields").querySelectorAll("select, textarea, input")];
  inputs.at((inputs.indexOf(document.activeElement) + step) % inputs.length)?.focus();
}

function cycle(select, step) {
  select.selectedIndex = (select.selectedIndex + step + select.length) % select.length;
}

function actionFor(event) {
  const { key, code, altKey, shiftKey, target } = event;
  const isTyping = target.tagName === "TEXTAREA";
  const vertical = { ArrowUp: -1, ArrowDown: 1 }[key];
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (key === "Enter" && !shiftKey && target.tagName !== "BUTTON") return () => event.repeat || save();
  if (altKey && code === "KeyS") return () => event.repeat || skip();
  if ((altKey && code === "KeyZ") || (!isTyping && (event.ctrlKey || event.metaKey) && key === "z")) return undo;
  if (vertical && !altKey && !(isTyping && target.value.includes("\n"))) return () => move(vertical);
  if (sideways && target.tagName === "SELECT") return () => cycle(target, sideways);
}

document.addEventListener("keydown", (event) => {
  const action = !event.isComposing && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
setInterval(() => showProgress().catch(() => {}), 2000);
act();
