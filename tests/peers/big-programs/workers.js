// JIT-compiled code, the garbage collector, worker threads, the thread pool and a child process.
const { execFileSync } = require("child_process");
const { createHash } = require("crypto");
const { once } = require("events");
const { promisify } = require("util");
const { Worker, isMainThread, parentPort } = require("worker_threads");
const zlib = require("zlib");

async function digest() {
  const rows = Array.from({ length: 100000 }, (_, id) => ({ id, name: `row${id}` }));
  const packed = await promisify(zlib.gzip)(JSON.stringify(rows));
  return createHash("sha256").update(zlib.gunzipSync(packed)).digest("hex");
}

async function main() {
  const answers = [1, 2].map(() => once(new Worker(__filename), "message"));
  console.log(await digest(), await Promise.all(answers));
  console.log(execFileSync("echo", ["child"], { encoding: "utf8" }));
}

if (isMainThread) main();
else digest().then((answer) => parentPort.postMessage(answer));
