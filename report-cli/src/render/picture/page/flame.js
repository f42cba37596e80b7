// The flame graph. Only boxes that are wide enough to see are made, so its size is bounded.

const ROW = 20, NARROWEST = 3;
// `zooms` runs from the root to the node that fills the width. `cursor` is the node whose box is the
// graph's one tab stop, and `boxes` has the box of each node that is drawn.
const flame = { view: null, root: null, zooms: [], cursor: null, boxes: new Map(), terms: [] };

function branch(name, parent) {
  return { name, parent, value: 0, kinds: {}, sites: [], children: null, depth: parent ? parent.depth + 1 : 0 };
}

function addSite(node, site) {
  node.value += site.value;
  node.kinds[site.kind] = (node.kinds[site.kind] || 0) + site.value;
  node.sites.push(site);
}

// A node's sites are shared out among its children only when it is first drawn.
function childrenOf(node) {
  if (!node.children) {
    const children = new Map();
    for (const site of node.sites) {
      const frame = site.frames[node.depth];
      if (!frame) continue;
      if (!children.has(frame.label)) children.set(frame.label, branch(labelOf(frame), node));
      addSite(children.get(frame.label), site);
    }
    node.children = [...children.values()].sort((a, b) => b.value - a.value);
  }
  return node.children;
}

function chooseView(view) {
  flame.view = view;
  flame.root = flame.cursor = branch("all", null);
  flame.zooms = [flame.root];
  for (const [whole, own, value, kind] of view ? view.sites : []) {
    const frames = framesOf(byId("libraries").checked ? whole : own);
    addSite(flame.root, { frames: byId("inverted").checked ? frames : frames.reverse(), value, kind });
  }
  drawFlame();
}

function describe(node) {
  const amount = (value) => weighed(flame.view.memory, value);
  const share = ((100 * node.value) / flame.root.value).toFixed(1);
  const kinds = Object.entries(node.kinds).filter(([kind]) => kind in KINDS);
  const parts = kinds.map(([kind, value]) => `, ${amount(value)} ${KINDS[kind]}`).join("");
  return `${amount(node.value)} (${share}%)${parts}: ${node.name}`;
}

function zoom(node) {
  // A zoom to an outer box undoes those that were inside it.
  flame.zooms = [...flame.zooms.filter((earlier) => earlier.depth < node.depth), node];
  flame.cursor = node;
  drawFlame();
  flame.boxes.get(node).focus();
}

function undoZoom() {
  if (flame.zooms.length < 2) return;
  flame.cursor = flame.zooms.pop();
  drawFlame();
  flame.boxes.get(flame.cursor).focus();
}

function moveCursor(event) {
  const { cursor, boxes } = flame;
  const row = [...boxes.keys()].filter((node) => node.depth === cursor.depth);
  row.sort((a, b) => boxes.get(a).offsetLeft - boxes.get(b).offsetLeft);
  const neighbours = {
    ArrowUp: cursor.parent,
    ArrowDown: childrenOf(cursor).find((child) => boxes.has(child)),
    ArrowLeft: row[row.indexOf(cursor) - 1],
    ArrowRight: row[row.indexOf(cursor) + 1],
  };
  // With Alt, the arrows are the browser's Back and Forward.
  if (!(event.key in neighbours) || event.altKey || event.metaKey) return;
  event.preventDefault();
  boxes.get(neighbours[event.key])?.focus();
}

function flameBox(node, left, width, isAbove) {
  const [kind] = Object.entries(node.kinds).reduce((a, b) => (b[1] > a[1] ? b : a));
  const label = node.parent ? node.name : `all: ${weighed(flame.view.memory, node.value)}`;
  const box = element("button", kind, width > 24 ? label : "");
  box.classList.toggle("above", isAbove);
  box.classList.toggle("found", flame.terms.some((term) => node.name.toLowerCase().includes(term)));
  Object.assign(box.style, { left: `${left}px`, width: `${width}px`, top: `${node.depth * ROW}px` });
  box.title = describe(node);
  box.onclick = () => zoom(node);
  box.tabIndex = -1;
  if (!box.textContent) box.setAttribute("aria-label", label);
  box.onpointerenter = () => (byId("pointed").textContent = box.title);
  box.onfocus = () => {
    flame.boxes.get(flame.cursor).tabIndex = -1;
    flame.cursor = node;
    box.tabIndex = 0;
    box.onpointerenter();
  };
  return box;
}

function drawFlame() {
  const area = byId("flame"), boxes = new Map(), root = flame.root, focus = flame.zooms.at(-1);
  const hadFocus = area.contains(document.activeElement);
  const scale = area.clientWidth / focus.value;
  const pending = root.value ? [[focus, 0]] : [];
  let rows = 0;
  for (let node = focus.parent; node; node = node.parent) boxes.set(node, flameBox(node, 0, area.clientWidth, true));
  while (pending.length) {
    let [node, left] = pending.pop();
    boxes.set(node, flameBox(node, left, node.value * scale, false));
    rows = Math.max(rows, node.depth + 1);
    for (const child of childrenOf(node)) {
      if (child.value * scale < NARROWEST) break;
      pending.push([child, left]);
      left += child.value * scale;
    }
  }
  fill(area, boxes.values());
  flame.boxes = boxes;
  area.style.height = `${rows * ROW}px`;
  area.classList.toggle("searching", area.querySelector(".found") !== null);
  byId("unzoom").hidden = focus === root;
  byId("pointed").textContent = root.value
    ? "Click to zoom, or use the arrows and Enter; Escape goes back. A box has the colour of most of its bytes, as in the records."
    : "Nothing was in use.";
  if (!boxes.size) return;
  if (!boxes.has(flame.cursor)) flame.cursor = focus;
  boxes.get(flame.cursor).tabIndex = 0;
  if (hadFocus) boxes.get(flame.cursor).focus({ preventScroll: true });
}
