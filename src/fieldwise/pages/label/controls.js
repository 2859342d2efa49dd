// One line of the form for each field. What users wrote reaches the page through textContent and value alone.
// A value is the field's cell, where "" says "none", or else null until somebody has answered.
export const percent = (share) => `${Math.round(share * 100)}%`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Each of these gives the input, and functions that read and set its value.
function choice(control) {
  const cells = [...new Set([...control.options, ...(control.may_be_empty ? [""] : []), control.value])];
  const options = cells.map((cell) => new Option(cell === null ? "Choose…" : cell || "(none)", cell ?? "?"));
  if (cells.includes(null)) Object.assign(options.at(-1), { disabled: true, hidden: true });
  const input = element("select", {}, ...options);
  return { input, read: () => cells[input.selectedIndex], set: (cell) => { input.selectedIndex = cells.indexOf(cell); } };
}

function members(control) {
  const boxes = control.members.map((member) => element("input", { type: "checkbox", value: member }));
  const input = element("fieldset", {}, ...boxes.map((box) => element("label", {}, box, ` ${JSON.parse(box.value)}`)));
  const read = () => `[${boxes.filter((box) => box.checked).map((box) => box.value).join(", ")}]`;
  function set(cell) {
    let held = [];
    try { held = JSON.parse(cell).map((member) => JSON.stringify(member)); } catch { /* none */ }
    for (const box of boxes) box.checked = held.includes(JSON.stringify(JSON.parse(box.value)));
  }
  return { input, read, set };
}

function typed(control) {
  const picker = control.kind !== "text" && element("input", { type: control.kind, value: control.value ?? "" });
  // A picker drops what it cannot show, such as a time's zone.
  const input = picker && (picker.value || !control.value) ? picker : element("textarea", { rows: 1, dir: "auto" });
  const hasClock = input.type.includes("time");
  if (input === picker) input.step = control.kind === "number" ? "any" : "1";
  input.placeholder = control.example ? `as in ${control.example}` : "";
  const read = () => (hasClock ? input.value.replace(/(^|T)\d\d:\d\d$/, "$&:00") : input.value) || null;
  return { input, read, set: (cell) => { input.value = cell ?? ""; } };
}

// Adds a box for "none", which a blank that nobody has touched is not.
function withNone({ input, read, set }) {
  const box = element("input", { type: "checkbox", className: "none" });
  box.onchange = () => box.checked && set(null);
  input.addEventListener("input", () => { box.checked = read() === null && !input.validity.badInput; });
  return {
    input,
    beside: element("label", {}, box, " none"),
    read: () => (box.checked ? "" : read()),
    set(cell) { box.checked = cell === ""; set(cell); },
  };
}

export function computedLine([name, cell]) {
  const label = element("span", {}, name, element("small", {}, "Computed"));
  return element("div", { className: "field" }, label, element("output", {}, cell === null ? "…" : cell || "(none)"));
}

// `copy` is called with the line when its button for the selected words is pressed.
export function lineFor(control, id, copy) {
  const isTyped = !["choice", "set"].includes(control.kind);
  const plain = isTyped ? typed(control) : control.kind === "set" ? members(control) : choice(control);
  const { input, beside, read, set } = control.may_be_empty && control.kind !== "choice" ? withNone(plain) : plain;
  const entry = element("div", { className: "entry" }, Object.assign(input, { id }), beside ?? "");
  if (isTyped) entry.append(element("button", { type: "button", className: "copy", hidden: true, onclick: () => copy(line) }, "Use selection"));
  const name = element("span", { className: "name" }, control.name);
  const label = element("label", { htmlFor: id }, name, element("small", {}, control.description));
  const chance = element("span", { className: "chance" }, control.probability === null ? "" : percent(control.probability));
  chance.classList.toggle("low", control.probability < 0.8);
  const problem = element("p", { className: "problem", id: `${id}-problem` });
  input.setAttribute("aria-describedby", problem.id);
  const node = element("div", { className: "field", hidden: control.is_hidden }, label, entry, chance, problem);
  node.classList.toggle("stated", ![null, "", "false", "[]"].includes(control.value));
  const line = {
    control,
    node,
    read: () => (control.is_hidden ? control.value : read()),
    set,
    empty: control.may_be_empty ? "" : control.options?.includes("false") ? "false" : null,
    focus: () => node.querySelector("select, textarea, input").focus(),
    complain(message) {
      problem.textContent = message ?? "";
      input.ariaInvalid = String(Boolean(message));
      if (message && control.is_hidden) node.hidden = control.is_hidden = false;
    },
  };
  node.addEventListener("input", () => line.complain());
  set(control.value);
  return line;
}
