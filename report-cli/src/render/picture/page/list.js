// Long lists: searched in full, and made a page at a time.

// A list in the element `id`, with its caption in `id-count` and its button in `id-more`.
function pagedList(id, pageSize, makeRow) {
  const box = byId(id), more = byId(`${id}-more`);
  let items = [], caption = null;
  function addPage() {
    const rows = items.slice(box.childElementCount, box.childElementCount + pageSize).map(makeRow);
    box.append(...rows);
    byId(`${id}-count`).textContent = caption(box.childElementCount);
    more.hidden = box.childElementCount === items.length;
    return rows;
  }
  // The button may vanish, so the focus moves to the first new row.
  more.onclick = () => addPage()[0].firstChild.focus();
  return {
    show(newItems, newCaption) {
      [items, caption] = [newItems, newCaption];
      box.replaceChildren();
      addPage();
    },
  };
}

// A row whose detail is made only when it is first opened.
function openingRow(makeDetail, ...cells) {
  const row = element("details", "", element("summary", "", ...cells));
  // On the click, which unlike the toggle event comes before the row opens.
  row.firstChild.onclick = () => {
    if (row.childElementCount === 1) row.append(makeDetail());
  };
  return row;
}

const termsOf = (id) => byId(id).value.toLowerCase().split(/\s+/).filter(Boolean);
let lowerTexts = null;

// Which texts have the term, and which calls have it in any of their frames.
function finder(term) {
  lowerTexts ??= data.texts.map((text) => text.toLowerCase());
  const inText = lowerTexts.map((text) => text.includes(term));
  const isPlace = /:\d/.test(term);
  const inFrame = data.frames.map((frame) =>
    inText[frame.name] || inText[frame.label] || inText[frame.path] || (isPlace && placeOf(frame).toLowerCase().includes(term)));
  const inCall = [];
  for (const [outer, frame] of data.calls) inCall.push(inFrame[frame] || (outer !== null && inCall[outer]));
  return { inText, inCall };
}
