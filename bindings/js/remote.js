// The page's end of a worker.

import { RushlightError, refuse } from "./errors.js";

const node = /** @type {any} */ (globalThis).process?.getBuiltinModule;

const NOT_STARTED =
  "its script cannot be fetched; serve the package from this page's origin, with the same Cross-Origin headers as the page";

/** A view would be sent with all of its buffer. @param {ArrayBufferView} view */
export function copyOf(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice();
}

/** A worker has an address of its own, so it needs whole URLs. @param {unknown} source */
export function sendable(source) {
  if (typeof source === "string" && node)
    return /^(https?|file|blob|data):/i.test(source) ? source : node("node:url").pathToFileURL(source).href;
  if (typeof source === "string" || source instanceof URL)
    return new URL(source, globalThis.document?.baseURI ?? globalThis.location?.href).href;
  if (ArrayBuffer.isView(source) || source instanceof ArrayBuffer || source instanceof Blob) return source;
  return refuse(`a file is a URL, a Blob or bytes, and not ${source}`);
}

export class Remote {
  /** @type {any} */
  #worker;
  /** Answers come in the order of the calls. @type {{resolve: Function, reject: Function}[]} */
  #waiting = [];
  /** @type {unknown} */
  #ended;

  /** @param {(progress: any) => void} [onProgress] */
  constructor(onProgress) {
    const receive = (/** @type {any} */ { progress, error, isFatal, result }) => {
      if (this.#ended) return;
      if (progress) return (async () => onProgress?.(progress))().catch((thrown) => this.close(thrown));
      if (isFatal) return this.close(new RushlightError(error.kind, error.message));
      const call = this.#waiting.shift();
      // Node may exit while no call waits.
      if (this.#waiting.length === 0) this.#worker.unref?.();
      return error ? call?.reject(new RushlightError(error.kind, error.message)) : call?.resolve(result);
    };
    const fail = (/** @type {any} */ { message = NOT_STARTED }) =>
      this.close(new RushlightError("failure", `the model's worker failed: ${message}`));
    if (node) {
      const { Worker: Thread } = node("node:worker_threads");
      this.#worker = new Thread(new URL("./worker.js", import.meta.url), { execArgv: [] });
      this.#worker.on("message", receive).on("error", fail);
    } else {
      // Bundlers look for exactly this form.
      this.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
      this.#worker.onmessage = (/** @type {MessageEvent} */ event) => receive(event.data);
      this.#worker.onerror = fail;
    }
  }

  /** @param {string} name @param {object} [values] @param {ArrayBuffer[]} [moved] @returns {Promise<any>} */
  call(name, values = {}, moved = []) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      this.#worker.postMessage({ name, values }, moved);
      this.#waiting.push({ resolve, reject });
      this.#worker.ref?.();
    });
  }

  async close(/** @type {unknown} */ reason = new RushlightError("input", "the model is closed")) {
    this.#ended ??= reason;
    for (const call of this.#waiting.splice(0)) call.reject(this.#ended);
    await this.#worker.terminate();
  }
}

/**
 * Starts a worker with a file in it.
 * @param {"tensors" | "text" | "task"} kind @param {unknown} source @param {Record<string, any>} options
 * @param {string[]} names of the options that only this kind has
 */
export async function start(kind, source, { data = [], onProgress, signal, ...options }, names) {
  for (const name of Object.keys(options)) {
    if (!["threads", "memoryLimit", "loopBudget", "relaxedSimd", ...names].includes(name))
      refuse(`there is no option '${name}'`);
  }
  const values = { ...options, kind, file: sendable(source), data: [data].flat().map(sendable) };
  signal?.throwIfAborted();
  const remote = new Remote(onProgress);
  const abort = () => remote.close(signal.reason);
  signal?.addEventListener("abort", abort);
  try {
    return { remote, facts: { ...(await remote.call("load", values)), close: () => remote.close() } };
  } catch (error) {
    await remote.close();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
