// The page's data and small helpers. Text from the program only ever becomes a text node.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const KINDS = {
  crash: "crash", error: "error", limit: "heap limit", growing: "growing", definite: "definitely lost", indirect: "indirectly lost",
  possible: "possibly lost", reachable: "still reachable", suppressed: "suppressed",
};
const headingOf = (memory) => data.spaces[memory].heading;
// False for a resource whose leaks are only notes.
const isJudged = (memory) => data.spaces[memory]?.is_judged ?? true;
// The unit of a resource that has no bytes, such as "handle"; otherwise null or undefined.
const countedUnit = (memory) => data.spaces[memory]?.counts;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
}

const sum = (items, count) => items.reduce((total, item) => total + count(item), 0);
const commas = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${commas(number)} ${noun}${number === 1 ? "" : "s"}`;

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  // The limits are those of the rounded figure, which must not read "1024 KiB" or "100.0 KiB".
  for (; bytes >= 1023.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${unit ? bytes.toFixed(bytes < 99.95 ? 1 : 0) : bytes} ${units[unit]}`;
}

const weighed = (memory, value) => (countedUnit(memory) ? counted(value, countedUnit(memory)) : size(value));

// A stack is its innermost call, and each call names the one outside it.
function framesOf(call) {
  const frames = [];
  for (; call !== null; call = data.calls[call][0]) frames.push(data.frames[data.calls[call][1]]);
  return frames;
}

const textOf = (index) => (index === undefined ? "" : data.texts[index]);
const labelOf = (frame) => textOf(frame.label);

function placeOf(frame) {
  const file = textOf(frame.path).split("/").pop();
  return frame.line ? `${file}:${frame.line}` : file;
}

// The parts are elements of their own, so that the folder is cut to fit first, and the line never.
function placeLabel(place) {
  const [, folder, file, line] = place.match(/^(.*\/)?(.*?)(:\d+|\+0x[0-9a-f]+)?$/s);
  const parts = Object.entries({ folder, file, line }).map(([name, text]) => element("span", name, text ?? ""));
  const label = element("span", "place", ...parts);
  label.title = place;
  return label;
}
