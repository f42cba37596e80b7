// The list of records. It is searched in full, and made a page at a time.

const PAGE = 50;
const list = { all: [], found: [], shown: 0, hidden: new Set(["suppressed"]) };
let lowerTexts = null;

function stackList({ call, own }) {
  const rows = framesOf(call).map((frame, depth) => {
    const place = element("span", "place", placeOf(frame));
    place.title = textOf(frame.path);
    const row = element("li", own.includes(depth) ? "" : "foreign", labelOf(frame), " ", place);
    row.title = textOf(frame.name);
    if (own.includes(depth) && frame.code !== undefined) row.append(element("code", "code", textOf(frame.code)));
    return row;
  });
  return element("ol", "", ...rows);
}

function detail(record) {
  const parts = [element("p", "", record.message)];
  for (const holder of record.holders) parts.push(element("div", "holder", `held by ${textOf(holder)}`));
  parts.push(stackList(record.stack));
  for (const [caption, stack] of record.related) parts.push(element("p", "", caption), stackList(stack));
  return element("div", "detail", ...parts);
}

function recordRow(record) {
  const lead = framesOf(record.stack.call)[record.stack.own[0] || 0];
  const unit = countedUnit(record.memory);
  const isEvent = ["error", "limit"].includes(record.kind);
  const noun = isEvent ? "time" : unit || "block";
  const row = element("details", "", element("summary", "",
    element("span", `badge ${record.kind}`, KINDS[record.kind]),
    element("span", "dim", record.memory || ""),
    element("b", "figure", unit ? "" : size(record.bytes)),
    element("span", "figure dim", counted(record.blocks, noun)),
    element("span", "name", labelOf(lead), " ", element("span", "dim", isEvent ? record.message : "")),
    element("span", "place", placeOf(lead))));
  // On the click, which unlike the toggle event comes before the row opens.
  row.firstChild.onclick = () => row.childElementCount === 1 && row.append(detail(record));
  return row;
}

// A test of whether a record has the term. Each text and each call is looked at once.
function finder(term) {
  lowerTexts ??= data.texts.map((text) => text.toLowerCase());
  const inText = lowerTexts.map((text) => text.includes(term));
  const isPlace = /:\d/.test(term);
  const inFrame = data.frames.map((frame) =>
    inText[frame.name] || inText[frame.label] || inText[frame.path] || (isPlace && placeOf(frame).toLowerCase().includes(term)));
  const inCall = [];
  for (const [outer, frame] of data.calls) inCall.push(inFrame[frame] || (outer !== null && inCall[outer]));
  return (record) =>
    inCall[record.stack.call] || record.memory === term || record.message.toLowerCase().includes(term) ||
    record.holders.some((holder) => inText[holder]) || record.related.some(([, stack]) => inCall[stack.call]);
}

function showMore() {
  const page = list.found.slice(list.shown, list.shown + PAGE);
  byId("records").append(...page.map(recordRow));
  list.shown += page.length;
  byId("count").textContent = list.found.length
    ? `${commas(list.shown)} of ${counted(list.found.length, "record")}`
    : list.all.length ? "No record matches." : "There are no records.";
  byId("more").hidden = list.shown === list.found.length;
}

const searchTerms = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);

function filterRecords() {
  const finders = searchTerms().map(finder);
  list.found = list.all.filter((record) => !list.hidden.has(record.kind) && finders.every((has) => has(record)));
  list.shown = 0;
  byId("records").replaceChildren();
  showMore();
}

function kindButton(kind, count) {
  const button = element("button", kind, `${KINDS[kind]} ${commas(count)}`);
  button.setAttribute("aria-pressed", !list.hidden.has(kind));
  button.onclick = () => {
    if (!list.hidden.delete(kind)) list.hidden.add(kind);
    button.setAttribute("aria-pressed", !list.hidden.has(kind));
    filterRecords();
  };
  return button;
}

function listRecords(process) {
  const ofKind = (kind) => process.records.filter((record) => record.kind === kind);
  const groups = Object.keys(KINDS).map(ofKind).filter((group) => group.length);
  list.all = groups.flatMap((group) => group.sort((a, b) => b.bytes - a.bytes || b.blocks - a.blocks));
  fill(byId("kinds"), groups.map((group) => kindButton(group[0].kind, group.length)));
  filterRecords();
}
