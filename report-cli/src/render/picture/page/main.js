// The verdict, the totals, and the controls.

const current = () => data.processes[byId("process").selectedIndex];
const growingSites = (process) => process.records.filter((record) => record.kind === "growing").length;

function findings(errors, growing) {
  const parts = [errors && counted(errors, "error"), growing && counted(growing, "growing site")];
  return parts.filter(Boolean).join(", ");
}

function showVerdict() {
  const sum = (count) => data.processes.reduce((total, process) => total + count(process), 0);
  const found = findings(sum((process) => process.errors), sum(growingSites));
  const [tone, text] = data.problems.length
    ? ["unsure", ["Not fully checked", found].filter(Boolean).join(": ")]
    : found ? ["bad", found] : ["good", "No errors"];
  Object.assign(byId("verdict"), { className: tone, textContent: text });
  fill(byId("problems"), data.problems.map((problem) => element("li", "", problem)));
  byId("problems").hidden = !data.problems.length;
}

function totalsCard({ memory, allocs, frees, totals }) {
  const rows = totals.filter(([kind, amount]) => kind !== "suppressed" || amount.blocks).map(([kind, amount]) => {
    const figures = countedUnit(memory) ? [commas(amount.blocks)] : [size(amount.bytes), counted(amount.blocks, "block")];
    const row = element("tr", amount.blocks ? kind : "none", ...[KINDS[kind], ...figures].map((text) => element("td", "", text)));
    row.title = `${commas(amount.bytes)} bytes`;
    return row;
  });
  const usage = element("span", "dim", `${commas(allocs)} made, ${commas(frees)} freed`);
  return element("div", "card", element("h3", "", headingOf(memory), " ", usage), element("table", "", ...rows));
}

const showView = () => chooseView(current().views[byId("view").selectedIndex]);

function showProcess() {
  const process = current();
  byId("command").textContent = byId("command").title = process.command;
  document.title = `leakshim: ${process.command}`;
  byId("about").textContent = process.about.join(" · ");
  fill(byId("totals"), process.sections.map(totalsCard));
  fill(byId("view"), process.views.map((view) => new Option(`${headingOf(view.memory)} ${view.moment}`)));
  byId("view").hidden = !process.views.length;
  listRecords(process);
  drawTimeline(process);
  showView();
}

function start() {
  showVerdict();
  const labels = data.processes.map((process) =>
    `${process.about[0]}: ${findings(process.errors, growingSites(process)) || "no errors"}: ${process.command}`);
  fill(byId("process"), labels.map((label) => new Option(label)));
  byId("process").hidden = labels.length < 2;
  if (!labels.length) {
    for (const section of document.querySelectorAll("section")) section.hidden = true;
    return;
  }
  const hasFindings = (process) => process.errors || growingSites(process);
  byId("process").selectedIndex = Math.max(0, data.processes.findIndex(hasFindings));
  byId("process").onchange = showProcess;
  for (const id of ["view", "libraries", "inverted"]) byId(id).onchange = showView;
  byId("unzoom").onclick = () => zoom(flame.root);
  byId("more").onclick = showMore;
  byId("search").oninput = () => {
    flame.terms = searchTerms();
    filterRecords();
    drawFlame();
  };
  window.onresize = () => {
    drawTimeline(current());
    drawFlame();
  };
  showProcess();
}

start();
