// Fetches a module and a model, and then answers the page's calls in order.

import { RushlightError, refuse } from "./errors.js";
import { Heap } from "./heap.js";

const node = /** @type {any} */ (globalThis).process?.getBuiltinModule;
const page = node ? node("node:worker_threads").parentPort : globalThis;

/** A module whose one function has a relaxed swizzle. */
const RELAXED_PROBE = [
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0, 10, 11, 1, 9, 0, 32, 0, 32, 0, 253,
  128, 2, 11,
];
const MOST_THREADS_BY_DEFAULT = 8;

// Bundlers need each address as it stands.
const MODULES = {
  tensors: [
    () => import("./wasm/tensors.mjs"),
    () => import("./wasm/tensors-relaxed.mjs"),
    () => import("./tensors.js"),
  ],
  text: [
    () => import("./wasm/text.mjs"),
    () => import("./wasm/text-relaxed.mjs"),
    () => import("./language.js"),
  ],
  task: [
    () => import("./wasm/text.mjs"),
    () => import("./wasm/text-relaxed.mjs"),
    () => import("./task_worker.js"),
  ],
};

/** @type {Heap} */
let heap;
/** @type {Record<string, Function>} */
let calls = { load };

/** @param {any} source @returns {Promise<{stream: ReadableStream<Uint8Array>, total: number}>} */
async function open(source) {
  if (source instanceof Blob) return { stream: source.stream(), total: source.size };
  if (node && source.startsWith("file:")) {
    const fs = node("node:fs");
    const stream = fs.createReadStream(new URL(source), { highWaterMark: 1 << 20 });
    return {
      stream: node("node:stream").Readable.toWeb(stream),
      total: (await fs.promises.stat(new URL(source))).size,
    };
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  // The length of a compressed body is not that of the file.
  const total = response.headers.has("Content-Encoding") ? 0 : Number(response.headers.get("Content-Length"));
  return { stream: response.body ?? new Blob().stream(), total };
}

/** Reads a file straight into the module's memory, where it stays. @param {any} source */
async function read(source) {
  if (typeof source !== "string" && !(source instanceof Blob)) {
    const address = heap.allocate(source.byteLength);
    heap.bytes(address).set(new Uint8Array(source.buffer ?? source, source.byteOffset, source.byteLength));
    return { address, size: source.byteLength };
  }
  try {
    const { stream, total } = await open(source);
    const reader = stream.getReader();
    let [address, room, size] = [heap.allocate(total), total, 0];
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      if (size + chunk.value.length > room) {
        room = 2 * size + chunk.value.length;
        const larger = heap.allocate(room);
        heap.bytes(larger).set(heap.bytes(address, size));
        heap.module._free(address);
        address = larger;
      }
      heap.bytes(address + size).set(chunk.value);
      size += chunk.value.length;
      page.postMessage({ progress: { loaded: size, total: size > total ? 0 : total } });
    }
    return { address, size };
  } catch (error) {
    throw new RushlightError(
      "failure",
      `cannot read ${source instanceof File ? source.name : source}: ${Object(error).message}`,
    );
  }
}

/** The first is the program, and the others hold its weights. @param {{address: number, size: number}[]} files */
function programOf(files) {
  const sources = heap.borrow(32 * files.length);
  for (const [index, { address, size }] of files.entries()) {
    heap.setWord(sources + 32 * index + 4, address);
    heap.setLong(sources + 32 * index + 24, size);
  }
  return heap.create("open", sources, sources + 32, files.length - 1);
}

/** @param {keyof MODULES} kind @param {boolean} relaxedSimd @param {number} threads */
async function startModule(kind, relaxedSimd, threads) {
  const [plain, relaxed, server] = /** @type {(() => Promise<any>)[]} */ (MODULES[kind]);
  try {
    const [{ default: instantiate }, { serve }] = await Promise.all([
      relaxedSimd ? relaxed() : plain(),
      server(),
    ]);
    heap = new Heap(await instantiate({ workers: threads - 1 }));
    return serve;
  } catch (error) {
    throw new RushlightError(
      "failure",
      `cannot start the WebAssembly in ${new URL("wasm/", import.meta.url.toString())}. Serve its .wasm files, ` +
        `serve .mjs as JavaScript, and allow 'wasm-unsafe-eval' in any security policy. (${Object(error).message})`,
    );
  }
}

/** @param {any} request */
async function load(request) {
  const { threads: wanted = 0, memoryLimit = 0, loopBudget = 0 } = request;
  for (const [name, value] of Object.entries({ threads: wanted, memoryLimit, loopBudget })) {
    if (!Number.isSafeInteger(value) || value < 0)
      refuse(`${name} is ${value}, but must be whole and not negative`);
  }
  const cores = node
    ? node("node:os").availableParallelism()
    : crossOriginIsolated
      ? navigator.hardwareConcurrency
      : 1;
  const threads = Math.min(wanted || MOST_THREADS_BY_DEFAULT, cores);
  const relaxedSimd = request.relaxedSimd !== false && WebAssembly.validate(Uint8Array.from(RELAXED_PROBE));
  const serve = await startModule(request.kind, relaxedSimd, threads);

  const files = [];
  for (const source of [request.file, ...request.data]) files.push(await read(source));
  const draft = request.draft ? programOf([await read(request.draft), ...files.slice(1)]) : 0;
  const adapters = [];
  for (const [name, source] of request.adapters ?? []) {
    const { address, size } = await read(source);
    adapters.push([name, heap.bytes(address, size).slice()]);
    heap.module._free(address);
  }
  const options = heap.borrow(72);
  heap.setWord(options, threads);
  heap.setLong(options + 8, memoryLimit);
  heap.setLong(options + 16, loopBudget);
  const served = serve(heap, programOf(files), options, { seed: request.seed, draft, adapters });
  calls = served.calls;
  return { ...served.facts, threads, relaxedSimd, version: heap.text(heap.call("version")) };
}

page.onmessage = async (/** @type {MessageEvent} */ { data: { name, values } }) => {
  /** @type {ArrayBuffer[]} */
  const moved = [];
  try {
    page.postMessage({ result: name === "load" ? await load(values) : calls[name](values, moved) }, moved);
  } catch (thrown) {
    const { kind = thrown instanceof TypeError ? "input" : "failure", message = String(thrown) } =
      Object(thrown);
    // After a trap, or a stack that overflowed, the module's memory cannot be trusted.
    const isFatal = !(thrown instanceof RushlightError || thrown instanceof TypeError);
    page.postMessage({ error: { kind, message }, isFatal });
  }
  heap?.release();
};
