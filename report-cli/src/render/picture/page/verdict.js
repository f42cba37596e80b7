// What is wrong with some processes, in a phrase and as a colour.

function assess(processes) {
  const all = processes.flatMap((process) => process.records);
  const ofKind = (kind) => all.filter((record) => record.kind === kind);
  const sections = processes.flatMap((process) => process.sections);
  const amounts = (memory, kinds) => sections.filter((section) => section.memory === memory)
    .flatMap((section) => section.totals.filter(([kind, amount]) => kinds.includes(kind) && amount.blocks))
    .map(([, amount]) => amount);
  // What is lost is named even if it is no error, so that the verdict never belies the totals.
  const leakKinds = ["definite", "indirect", ...data.error_kinds];
  const memories = [...new Set(sections.map((section) => section.memory))];
  const leaks = memories.map((memory) => [memory, amounts(memory, leakKinds)]).filter(([, found]) => found.length);
  const signals = (some) => [...new Set(some.map((process) => process.signal).filter(Boolean))];
  return {
    leaks: leaks.map(([memory, found]) => [memory, sum(found, (it) => (countedUnit(memory) ? it.blocks : it.bytes))]),
    isLeakAnError: memories.some((memory) => isJudged(memory) && amounts(memory, data.error_kinds).length),
    growing: ofKind("growing"),
    errors: sum(ofKind("error"), (record) => record.blocks),
    crashes: signals(processes.filter((process) => process.has_crashed)),
    kills: signals(processes.filter((process) => !process.has_crashed)),
  };
}

function phrase({ leaks, growing, errors, crashes, kills }) {
  const amount = ([memory, value]) =>
    countedUnit(memory) || (memory === "host" && leaks.length === 1)
      ? weighed(memory, value)
      : `${size(value)} of ${memory === "mappings" ? "mapped" : memory} memory`;
  const growingBytes = sum(growing, (record) => record.bytes);
  const parts = [
    crashes.length && `crashed with ${crashes.join(", ")}`,
    kills.length && `killed by ${kills.join(", ")}`,
    leaks.length && `leaked ${leaks.map(amount).join(", ")}`,
    growing.length && counted(growing.length, "growing holder") + (growingBytes ? ` with ${size(growingBytes)}` : ""),
    errors && counted(errors, "error"),
  ].filter(Boolean);
  if (!parts.length) return "no leaks or errors";
  return [...parts, ...(leaks.length ? [] : [growing.length ? "no other leaks found" : "no leaks found"])].join("; ");
}

function tone({ leaks, isLeakAnError, growing, errors, crashes, kills }) {
  if (isLeakAnError || growing.some((record) => isJudged(record.memory)) || errors || crashes.length) return "bad";
  return leaks.length || growing.length || kills.length ? "unsure" : "good";
}

// The processes that lost most come first, then those that crashed or have other faults.
function worstFirst(processes) {
  const keys = new Map(processes.map((process) => {
    const found = assess([process]);
    const bytes = sum(found.leaks, ([, value]) => value) + sum(found.growing, (record) => record.bytes);
    return [process, [!process.is_superseded, bytes, found.crashes.length, found.errors, tone(found) !== "good"]];
  }));
  return processes.sort((a, b) => keys.get(b).map((key, index) => key - keys.get(a)[index]).find(Boolean) ?? 0);
}

function verdictOf(found) {
  const words = phrase(found), isClean = tone(found) === "good";
  if (data.problems.length) return ["unsure", isClean ? "Not fully checked for leaks" : `Not fully checked: ${words}`];
  if (data.gate?.outcome === "failed") return ["bad", `The gate failed; ${words}`];
  if (data.gate) return [isClean ? "good" : "unsure", `The gate passed; ${words}`];
  return [tone(found), words[0].toUpperCase() + words.slice(1)];
}

function showVerdict() {
  const [className, text] = verdictOf(assess(data.processes.filter((process) => !process.is_superseded)));
  byId("verdict").className = className;
  // Lines break between clauses, not between a figure and its unit.
  fill(byId("verdict"), text.split(/(?<=[;,])( )/).map((part) => (part === " " ? part : element("span", "", part))));
  for (const [id, lines] of [["problems", data.problems], ["gate", data.gate?.remarks ?? []]]) {
    fill(byId(id), lines.map((line) => element("li", "", line)));
    byId(id).hidden = !lines.length;
  }
}
