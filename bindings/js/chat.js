// The page's end of a language model.

import { refuse } from "./errors.js";
import { copyOf, sendable, start } from "./remote.js";

/**
 * @param {import("./remote.js").Remote} remote @param {object} request
 * @returns {import("./index.d.ts").Reply}
 */
export function replyTo(remote, request) {
  const copy = structuredClone(request);
  let isCancelled = false;
  /** @type {import("./index.d.ts").Result} */
  let result;
  /** @type {unknown} */
  let failure;

  // It starts when it is first read, so one that nobody reads holds no memory.
  async function* write() {
    let handle;
    try {
      handle = await remote.call("start", copy);
      while (!isCancelled) {
        const { text, reasoning } = await remote.call("next", { handle });
        reply.reasoning += reasoning;
        if (text === null) break;
        reply.text += text;
        yield;
      }
    } catch (error) {
      failure = error;
      throw error;
    } finally {
      if (handle) result = await remote.call("end", { handle });
    }
  }

  const steps = write();
  async function finish() {
    while (!(await steps.next()).done);
    if (failure) throw failure;
    return result;
  }
  function cancel() {
    isCancelled = true;
    // Its reader may be gone.
    finish().catch(() => {});
  }
  const reply = {
    text: "",
    reasoning: "",
    finish,
    cancel,
    // Each reader gets all of the text, whoever else is reading.
    async *[Symbol.asyncIterator]() {
      let [seen, isDone] = [0, false];
      try {
        while (!isDone || seen < reply.text.length) {
          if (seen === reply.text.length) isDone = Boolean((await steps.next()).done);
          const piece = reply.text.slice(seen);
          seen = reply.text.length;
          if (piece) yield piece;
        }
      } finally {
        isCancelled = true;
        await finish();
      }
    },
  };
  return reply;
}

/** @type {typeof import("./index.d.ts").loadLanguageModel} */
export async function loadLanguageModel(source, { draft, adapters = {}, ...options } = {}) {
  const files = {
    draft: draft && sendable(draft),
    adapters: Object.entries(adapters).map(([name, file]) => [name, sendable(file)]),
  };
  const { remote, facts } = await start("text", source, { ...options, ...files }, Object.keys(files));
  return {
    ...facts,
    generate: (prompt, settings) => replyTo(remote, { way: "generate", prompt, settings }),
    complete: (prompt, settings) => replyTo(remote, { way: "complete", prompt, settings }),
    encode: (text, { special = false } = {}) => remote.call("encode", { text, special }),
    decode: (tokens) => remote.call("decode", { tokens }),
    async chat({ system, dropOldest, ...others } = {}) {
      for (const name of Object.keys(others)) refuse(`there is no option '${name}'`);
      const chat = await remote.call("startChat", { system, dropOldest });
      return {
        send: (prompt, settings) => replyTo(remote, { way: "chat_send", chat, prompt, settings }),
        history: () => remote.call("history", { chat }),
        save: ({ cache = false } = {}) => remote.call("save", { chat, cache }),
        restore: async (saved) =>
          remote.call("restore", {
            chat,
            saved: copyOf(ArrayBuffer.isView(saved) ? saved : new DataView(saved)),
          }),
        // It fails only if the model is closed, and then so is the chat.
        close: () => remote.call("closeChat", { chat }).catch(() => {}),
      };
    },
  };
}
