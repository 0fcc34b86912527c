// The C interface of a module, and its memory. layout.c checks each size and offset.

import { RushlightError, refuse } from "./errors.js";

/** @type {import("./index.d.ts").ErrorKind[]} */
const KINDS = ["failure", "unsupported", "format", "input"];
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class Heap {
  /** @type {number[]} */
  #borrowed = [];

  /** @param {any} module */
  constructor(module) {
    this.module = module;
  }

  /** The memory may have grown since the last call. */
  get view() {
    return new DataView(this.module.wasmMemory.buffer);
  }

  /** @param {number} address @param {number} [count] */
  bytes(address, count) {
    return new Uint8Array(this.module.wasmMemory.buffer, address, count);
  }

  /** @param {number} address */
  word(address) {
    return this.view.getUint32(address, true);
  }

  /** @param {number} address @param {number} value */
  setWord(address, value) {
    this.view.setUint32(address, value, true);
  }

  /** @param {number} address @param {number | bigint} value */
  setLong(address, value) {
    this.view.setBigInt64(address, BigInt(value), true);
  }

  /** @param {number} count */
  allocate(count) {
    const padded = count + 64 - (count % 64);
    const address = padded < 2 ** 32 ? this.module._aligned_alloc(64, padded) >>> 0 : 0;
    if (!address)
      throw new RushlightError("failure", `out of memory for ${count} bytes; WebAssembly has 4 GB at most`);
    return address;
  }

  /** Zeros, or a copy, that lasts until `release`. @param {number | Uint8Array} content */
  borrow(content) {
    const bytes = typeof content === "number" ? new Uint8Array(content) : content;
    const address = this.allocate(bytes.length);
    this.#borrowed.push(address);
    this.bytes(address).set(bytes);
    return address;
  }

  release() {
    for (const address of this.#borrowed.splice(0)) this.module._free(address);
  }

  /** @param {unknown} text */
  encode(text) {
    if (typeof text !== "string") refuse(`a text is needed, and not ${text}`);
    if (!text.isWellFormed()) refuse("a text has half a surrogate pair");
    return new TextEncoder().encode(text);
  }

  /** NULL for none. @param {unknown} text */
  string(text) {
    if (text === undefined || text === null) return 0;
    if (this.encode(text).includes(0)) refuse("a text has the character 0");
    return this.borrow(this.encode(`${text}\0`));
  }

  /** @param {number} address */
  text(address, count = this.bytes(address).indexOf(0)) {
    return decoder.decode(this.bytes(address, count).slice());
  }

  /** Calls `rushlight_NAME`. @param {string} name @param {(number | bigint)[]} values @returns {number} */
  call(name, ...values) {
    const result = this.module[`_rushlight_${name}`](...values);
    return typeof result === "bigint" ? Number(result) : result >>> 0;
  }

  /** The same, for a function that may fail. @param {string} name @param {number[]} values */
  check(name, ...values) {
    const error = this.borrow(512);
    const status = this.call(name, ...values, error);
    if (status !== 0) throw new RushlightError(KINDS[status - 1], this.text(error));
  }

  /** The same, for one that makes a handle. @param {string} name @param {number[]} values */
  create(name, ...values) {
    const handle = this.borrow(4);
    this.check(name, ...values, handle);
    return this.word(handle);
  }

  /**
   * The same, for one that fills a buffer.
   * @template T @param {(data: number, count: number) => T} read @param {string} name @param {number[]} values
   */
  fill(read, name, ...values) {
    const buffer = this.borrow(8);
    this.check(name, ...values, buffer);
    const result = read(this.word(buffer), this.word(buffer + 4));
    this.call("buffer_free", buffer);
    return result;
  }

  /** @param {string} name @param {number[]} values */
  json(name, ...values) {
    return this.fill((data) => JSON.parse(this.text(data)), name, ...values);
  }
}
