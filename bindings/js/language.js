// The worker's end of a language model.

import { refuse } from "./errors.js";

/** The name of a file, which messages show. */
const SAVED = "the data";

/** JSON would turn any other number into null. @param {string} name @param {unknown} value */
const finite = (name, value) =>
  typeof value === "number" && !Number.isFinite(value)
    ? refuse(`${name} is ${value}, but must be finite`)
    : value;

/**
 * @param {import("./heap.js").Heap} heap @param {number} program @param {number} options
 * @param {{draft: number, adapters: [string, Uint8Array][]}} request
 */
export function serve(heap, program, options, { draft, adapters }) {
  return serveModel(heap, heap.create("language_load_program", program, draft, options), adapters);
}

/** @param {import("./heap.js").Heap} heap @param {number} model @param {[string, Uint8Array][]} adapters */
export function serveModel(heap, model, adapters) {
  // The C interface reads adapters and saved chats from files, which here are in memory.
  const { FS } = heap.module;
  const adapterFiles = new Map(adapters.map(([name], index) => [name, `/tmp/${index}.lora`]));
  for (const [name, bytes] of adapters) FS.writeFile(adapterFiles.get(name), bytes);
  // The page holds numbers that are never reused, so a closed chat cannot be taken for a new one.
  const chats = new Map();
  let lastChat = 0;
  const chatOf = (/** @type {number} */ number) => chats.get(number) ?? refuse("the chat is closed");
  /** How many bytes of each reply's reasoning the page has. */
  const reasoned = new Map();

  /** @param {number[]} tokens */
  function listOf(tokens) {
    if (!Array.isArray(tokens)) refuse(`a list of tokens is needed, and not ${tokens}`);
    const list = Int32Array.from(tokens);
    if (list.some((token, index) => token !== tokens[index])) refuse("tokens are integers of 32 bits");
    return [heap.borrow(new Uint8Array(list.buffer)), list.length];
  }

  /** @param {import("./index.d.ts").Settings} settings */
  function samplingOf({ adapter, ...settings } = {}) {
    if (adapter) settings.adapter = adapterFiles.get(adapter) ?? refuse(`no adapter '${adapter}' was loaded`);
    const sampling = heap.borrow(96);
    heap.setWord(sampling + 48, heap.string(JSON.stringify(settings, finite)));
    return sampling;
  }

  /** @type {Record<string, (values: any) => unknown>} */
  const calls = {
    encode({ text, special }) {
      const bytes = heap.encode(text);
      const read = (/** @type {number} */ data, /** @type {number} */ count) =>
        Array.from(new Int32Array(heap.view.buffer, data, count));
      return heap.fill(read, "encode", model, heap.borrow(bytes), bytes.length, special);
    },
    decode: ({ tokens }) =>
      heap.fill((data, count) => heap.text(data, count), "decode", model, ...listOf(tokens)),

    start({ way, chat, prompt, settings }) {
      const owner = chat ? chatOf(chat) : model;
      const sampling = samplingOf(settings);
      if (typeof prompt === "string") return heap.create(way, owner, heap.string(prompt), sampling);
      if (way === "complete") return heap.create("complete_tokens", owner, ...listOf(prompt), sampling);
      return heap.create(`${way}_messages`, owner, heap.string(JSON.stringify(prompt)), sampling);
    },
    next({ handle }) {
      const [text, size] = [heap.borrow(4), heap.borrow(4)];
      heap.check("reply_next", handle, text, size);
      const piece = heap.word(text) ? heap.text(heap.word(text), heap.word(size)) : null;
      const known = reasoned.get(handle) ?? 0;
      const reasoning = heap.call("reply_reasoning", handle, size);
      reasoned.set(handle, heap.word(size));
      return { text: piece, reasoning: heap.text(reasoning + known, heap.word(size) - known) };
    },
    end({ handle }) {
      try {
        if (heap.call("reply_end", handle) === 0) {
          heap.call("reply_cancel", handle);
          calls.next({ handle });
        }
        const rates = heap.borrow(32);
        heap.call("reply_speed", rates, handle);
        const [promptTokensPerSecond, tokensPerSecond] = new Float64Array(heap.view.buffer, rates + 16, 2);
        return { ...heap.json("reply_json", handle), speed: { promptTokensPerSecond, tokensPerSecond } };
      } finally {
        reasoned.delete(handle);
        heap.call("reply_free", handle);
      }
    },

    startChat({ system, dropOldest = false }) {
      chats.set(++lastChat, heap.create("chat_start", model, heap.string(system), dropOldest));
      return lastChat;
    },
    history: ({ chat }) => heap.json("chat_json", chatOf(chat)),
    save({ chat, cache }) {
      heap.check(cache ? "chat_save_with_cache" : "chat_save", chatOf(chat), heap.string(SAVED));
      const saved = FS.readFile(SAVED);
      FS.unlink(SAVED);
      return saved;
    },
    restore({ chat, saved }) {
      FS.writeFile(SAVED, saved);
      try {
        heap.check("chat_restore", chatOf(chat), heap.string(SAVED));
      } finally {
        FS.unlink(SAVED);
      }
    },
    closeChat({ chat }) {
      heap.call("chat_free", chats.get(chat) ?? 0);
      chats.delete(chat);
    },
  };
  return { calls, samplingOf, facts: { context: heap.call("language_context", model) } };
}
