// The list of one process's records, with its search and its buttons for the kinds.

// Records of these kinds are listed after all the others, whatever their size.
const HARMLESS = ["reachable", "suppressed"];
// `kind` is the only kind that is listed, or null for all that are not suppressed.
const records = { all: [], kind: null, list: pagedList("records", 50, recordRow) };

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
  return openingRow(() => detail(record),
    element("span", `badge ${record.kind}`, KINDS[record.kind]),
    element("span", "memory dim", record.memory || ""),
    element("b", "figure size", unit ? "" : size(record.bytes)),
    element("span", "figure blocks dim", counted(record.blocks, noun)),
    element("span", "name", labelOf(lead), " ", element("span", "dim", isEvent ? record.message : "")),
    placeLabel(placeOf(lead)));
}

function recordFinder(term) {
  const { inText, inCall } = finder(term);
  return (record) =>
    inCall[record.stack.call] || record.memory === term || record.message.toLowerCase().includes(term) ||
    record.holders.some((holder) => inText[holder]) || record.related.some(([, stack]) => inCall[stack.call]);
}

function filterRecords() {
  const finders = termsOf("search").map(recordFinder);
  const matching = records.all.filter((record) => finders.every((has) => has(record)));
  const ofKind = (kind) => matching.filter((record) => (kind ? record.kind === kind : record.kind !== "suppressed"));
  for (const button of byId("kinds").children) {
    const kind = button.value || null;
    button.textContent = `${KINDS[kind] ?? "all"} ${commas(ofKind(kind).length)}`;
    button.setAttribute("aria-pressed", kind === records.kind);
  }
  const listed = ofKind(records.kind), hidden = matching.length - listed.length;
  const why = records.kind ? "of other kinds" : "that are suppressed";
  const ofHidden = hidden ? ` Hidden ${finders.length ? "matches" : "records"} ${why}: ${commas(hidden)}.` : "";
  const none = !records.all.length ? "There are no records." : hidden ? "No listed record matches." : "No record matches.";
  records.list.show(listed, (shown) =>
    (listed.length ? `${commas(shown)} of ${counted(listed.length, "record")}.` : none) + ofHidden);
}

function listRecords(process) {
  const rank = (record) => HARMLESS.indexOf(record.kind);
  records.all = process.records.sort((a, b) => rank(a) - rank(b) || b.bytes - a.bytes || b.blocks - a.blocks);
  const kinds = Object.keys(KINDS).filter((kind) => records.all.some((record) => record.kind === kind));
  if (!kinds.includes(records.kind)) records.kind = null;
  const button = (kind) => Object.assign(element("button", kind || "all"), { value: kind });
  fill(byId("kinds"), kinds.length ? ["", ...kinds].map(button) : []);
  filterRecords();
}
