// A stack as a list of frames, with the source line under each of the user's own.

function frameRow(frame, isOwn) {
  const place = element("span", "place", placeOf(frame));
  place.title = textOf(frame.path);
  const row = element("li", isOwn ? "" : "foreign", labelOf(frame), " ", place);
  row.title = textOf(frame.name);
  if (isOwn && frame.code !== undefined) row.append(element("code", "code", textOf(frame.code)));
  return row;
}

const frameRows = ({ call, own }) => framesOf(call).map((frame, depth) => frameRow(frame, own.includes(depth)));
const stackList = (stack) => element("ol", "", ...frameRows(stack));

function fold(rows, noun) {
  const button = element("button", "", counted(rows.length, noun));
  const row = element("li", "fold", button);
  button.onclick = () => {
    row.replaceWith(...rows);
    // The focus would otherwise be lost with the button.
    rows[0].tabIndex = -1;
    rows[0].focus();
  };
  return row;
}

// The same with the frame `atFault` marked. Runs of library frames and all but the first `limit` of
// the user's own are folded.
function foldedStackList(stack, limit, atFault) {
  const rows = frameRows(stack), fault = framesOf(stack.call).indexOf(atFault);
  rows[fault]?.classList.add("fault");
  const isShown = (depth) => depth === 0 || depth === fault || stack.own.slice(0, limit).includes(depth);
  const list = element("ol");
  let run = [];
  const endRun = () => {
    const isForeign = run.every((row) => row.matches(".foreign"));
    list.append(...(run.length > 2 ? [fold(run, isForeign ? "library frame" : "more frame")] : run));
    run = [];
  };
  rows.forEach((row, depth) => {
    if (!isShown(depth)) return run.push(row);
    endRun();
    list.append(row);
  });
  endRun();
  return list;
}
