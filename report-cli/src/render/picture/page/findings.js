// The findings of all the processes: one for each cause.

// As many as the gate's text shows of a finding's own stack, of its other stacks, and of its tests.
const MAIN_FRAMES = 8, OTHER_FRAMES = 3, NAMED_TESTS = 3;
const findingList = pagedList("findings", 10, findingRow);

function findingDetail(finding) {
  const parts = finding.remarks.map((remark) => element("p", remark.startsWith(" ") ? "continued" : "", remark));
  if (finding.tests.length > NAMED_TESTS) {
    parts.push(element("p", "all-tests dim", `All its tests: ${finding.tests.map(textOf).join(", ")}`));
  }
  parts.push(foldedStackList(finding.stack, MAIN_FRAMES, data.frames[finding.frame]));
  for (const [caption, stack] of finding.related) parts.push(element("p", "", caption), foldedStackList(stack, OTHER_FRAMES));
  return element("div", "detail", ...parts);
}

function findingRow(finding) {
  const { kind, excuse, headline, place, code, tests } = finding;
  const more = tests.length > NAMED_TESTS ? ` and ${commas(tests.length - NAMED_TESTS)} more` : "";
  const cells = [
    element("span", `badge ${kind}`, KINDS[kind]),
    element("span", "headline", ...(excuse ? [element("span", "excuse", excuse), " "] : []), headline),
    placeLabel(place ?? ""),
    code && element("code", "code", code),
    tests.length && element("span", "tests dim", `In ${tests.slice(0, NAMED_TESTS).map(textOf).join(", ")}${more}`),
  ];
  const row = openingRow(() => findingDetail(finding), ...cells.filter(Boolean));
  if (finding === data.findings.listed[0]) row.firstChild.click();
  return row;
}

function findingFinder(term) {
  const { inText, inCall } = finder(term);
  return (finding) =>
    [finding.headline, finding.place, finding.code, finding.excuse, ...finding.remarks]
      .some((text) => text?.toLowerCase().includes(term)) ||
    finding.tests.some((test) => inText[test]) ||
    inCall[finding.stack.call] || finding.related.some(([, stack]) => inCall[stack.call]);
}

function filterFindings() {
  const { listed, left_out } = data.findings, finders = termsOf("findings-search").map(findingFinder);
  const matching = listed.filter((finding) => finders.every((has) => has(finding)));
  const none = listed.length ? "No finding matches." : "There are no findings.";
  const caveats = [
    left_out && `The last ${commas(left_out)} are left out here; their sites are among the records.`,
    !data.lists_leaks && "Leaks are findings only with --leak-check=full; see the records.",
  ].filter(Boolean);
  findingList.show(matching, (shown) =>
    [matching.length ? `${commas(shown)} of ${counted(matching.length, "finding")}.` : none, ...caveats].join(" "));
  byId("findings-search").hidden = listed.length < 2;
}
