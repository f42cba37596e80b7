// One small chart for each kind of memory, in the whole process and in each holder that grew, against
// the number of allocations so far.

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const duration = (micros) => (micros < 999950 ? `${(micros / 1e3).toFixed(1)} ms` : `${(micros / 1e6).toFixed(1)} s`);

function drawChart(box, { memory, points }) {
  const width = box.clientWidth, top = 6, floor = 86;
  const peak = points.reduce((a, b) => (b.live > a.live ? b : a));
  const end = points[points.length - 1];
  // A holder's chart has no clock, and begins with its first block.
  const isTimed = end.micros !== undefined, start = isTimed ? 0 : points[0].allocs;
  const x = (point) => 4 + ((width - 8) * (point.allocs - start)) / Math.max(end.allocs - start, 1);
  const y = (value) => floor - ((floor - top) * value) / Math.max(peak.live, 1);
  const line = (field) => points.map((point) => `${x(point)},${y(point[field])}`).join(" ");
  const area = (field) => shape("polygon", { class: `area ${field}`, points: `4,${floor} ${line(field)} ${x(end)},${floor}` });

  const cursor = shape("line", { class: "cursor", y1: top, y2: floor, visibility: "hidden" });
  const chart = shape("svg", { role: "img", "aria-label": `${headingOf(memory)} over time` },
    shape("line", { class: "rule", x1: 4, x2: x(end), y1: top, y2: top }),
    area("live"), area("growing"),
    shape("polyline", { class: "edge", points: line("live") }),
    shape("circle", { cx: x(peak), cy: y(peak.live), r: 3.5 }),
    shape("text", { x: 4, y: floor + 14 }, start.toLocaleString("en")),
    shape("text", { x: x(end), y: floor + 14, "text-anchor": "end" },
      counted(end.allocs, "allocation") + (isTimed ? `, ${duration(end.micros)}` : "")),
    cursor);
  const caption = element("span", "dim");
  const rest = () => {
    caption.textContent = `peak ${weighed(memory, peak.live)}`;
    cursor.setAttribute("visibility", "hidden");
  };
  chart.onpointerleave = rest;
  chart.onpointermove = (event) => {
    const distance = (point) => Math.abs(x(point) - event.clientX + chart.getBoundingClientRect().left);
    const point = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    caption.textContent = `${weighed(memory, point.live)} ` +
      (isTimed ? `at ${duration(point.micros)}` : `after ${counted(point.allocs, "allocation")}`);
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, x(point));
    cursor.setAttribute("visibility", "visible");
  };
  rest();
  box.append(element("h3", "", headingOf(memory), " ", caption), chart);
}

function drawCharts(row, timelines) {
  const boxes = timelines.map(() => element("div"));
  fill(row, boxes);
  timelines.forEach((timeline, index) => drawChart(boxes[index], timeline));
}

function drawTimeline(process) {
  drawCharts(byId("timeline"), process.timelines);
  const rows = process.holders.map(() => element("div", "cards charts"));
  fill(byId("holder-timelines"), process.holders.flatMap(({ headline }, index) =>
    [element("p", "holder", headline), rows[index]]));
  process.holders.forEach(({ timelines }, index) => drawCharts(rows[index], timelines));
  byId("timeline-note").textContent = process.timelines.length
    ? "What was live as the program ran. What keeps growing is purple."
    : "This dump has none. Run with --growth to record one.";
}
