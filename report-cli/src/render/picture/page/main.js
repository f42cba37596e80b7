// The totals and the controls.

const current = () => data.processes[byId("process").selectedIndex];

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
  const command = data.processes.length > 1 ? [process.command] : [];
  byId("about").textContent = [...command, ...process.about].join(" · ");
  fill(byId("totals"), process.sections.map(totalsCard));
  fill(byId("view"), process.views.map((view) => new Option(`${headingOf(view.memory)} ${view.moment}`)));
  byId("view").hidden = !process.views.length;
  listRecords(process);
  drawTimeline(process);
  showView();
}

// The browser's own restoring of controls, after Back or a reload, happens after the page is drawn
// and without an event. So it is turned off, and their state is kept in the history entry instead.
const CONTROLS = {
  process: "selectedIndex", view: "selectedIndex", libraries: "checked", inverted: "checked", search: "value",
  "findings-search": "value",
};

function remember() {
  const state = { kind: records.kind };
  for (const [id, property] of Object.entries(CONTROLS)) state[id] = byId(id)[property];
  try {
    history.replaceState(state, "");
  } catch {
    // Some browsers limit how often this may be called. The next change will be remembered.
  }
}

function restore(state) {
  // The file may have been written again since, with other choices in its menus.
  const apply = (id) => {
    const isGone = CONTROLS[id] === "selectedIndex" && !byId(id).options[state[id]];
    if (id in state && !isGone) byId(id)[CONTROLS[id]] = state[id];
  };
  Object.keys(CONTROLS).forEach(apply);
  records.kind = state.kind ?? null;
  flame.terms = termsOf("search");
  filterFindings();
  showProcess();
  // Only now does this menu have its choices.
  apply("view");
  if (byId("view").selectedIndex > 0) showView();
}

function listen() {
  byId("process").onchange = showProcess;
  for (const id of ["view", "libraries", "inverted"]) byId(id).onchange = showView;
  byId("unzoom").onclick = () => zoom(flame.root);
  byId("flame").onkeydown = moveCursor;
  document.onkeydown = (event) => {
    // In a search field or a menu, Escape has a meaning already.
    if (event.key === "Escape" && !event.target.matches("[type=search], select")) undoZoom();
  };
  byId("search").oninput = () => {
    flame.terms = termsOf("search");
    filterRecords();
    drawFlame();
  };
  byId("findings-search").oninput = filterFindings;
  byId("kinds").onclick = ({ target }) => {
    if (!target.matches("button")) return;
    records.kind = target.value === records.kind ? null : target.value || null;
    filterRecords();
    remember();
  };
  document.oninput = document.onchange = remember;
  window.onresize = () => {
    drawTimeline(current());
    drawFlame();
  };
}

// The header and the findings are of all the processes, and what follows the menu is of one.
function showHeader() {
  byId("command").textContent = byId("command").title = data.title;
  document.title = `leakshim: ${data.title}`;
  const others = data.processes.filter((process) => !process.is_superseded).length - 1;
  if (others > 0) byId("others").textContent = `and ${commas(others)} other ${others > 1 ? "processes" : "process"}`;
  if (data.processes.length > 1) byId("process").after(byId("about"));
}

function start() {
  showHeader();
  showVerdict();
  const labels = worstFirst(data.processes).map((process) =>
    `${phrase(assess([process]))} · ${process.command} · ${process.about.slice(0, 2).join(", ")}`);
  fill(byId("process"), labels.map((label) => new Option(label)));
  byId("process").hidden = labels.length < 2;
  if (!labels.length) {
    for (const section of document.querySelectorAll("section")) section.hidden = true;
    return;
  }
  listen();
  restore(history.state ?? {});
}

start();
