// The page's end of a task.

import { replyTo } from "./chat.js";
import { refuse } from "./errors.js";
import { copyOf, start } from "./remote.js";

/** @param {readonly string[]} texts */
const listOf = (texts) =>
  Array.isArray(texts) ? texts : refuse(`a list of texts is needed, and not ${texts}`);

/** @param {import("./index.d.ts").Pixels} image */
function sendableImage(image) {
  if (!ArrayBuffer.isView(image?.data) || image.data.BYTES_PER_ELEMENT !== 1)
    refuse("an image must be { data, width, height }, with bytes, as an ImageData is");
  return { data: copyOf(image.data), width: image.width, height: image.height };
}

/**
 * @param {import("./remote.js").Remote} remote @param {object} request
 * @returns {import("./index.d.ts").Transcript}
 */
function transcriptOf(remote, request) {
  /** @type {import("./index.d.ts").Transcribed} */
  let result;
  /** @type {unknown} */
  let failure;

  async function* hear() {
    let handle;
    try {
      handle = await remote.call("transcribe", request);
      for (let [known, goesOn] = [0, true]; goesOn; ) {
        const heard = await remote.call("hear", { handle, known });
        [known, goesOn, transcript.progress] = [known + heard.segments.length, heard.goesOn, heard.progress];
        yield* heard.segments;
      }
    } catch (error) {
      failure = error;
      throw error;
    } finally {
      if (handle) result = await remote.call("endTranscript", { handle });
    }
  }

  const segments = hear();
  const transcript = {
    progress: 0,
    [Symbol.asyncIterator]: () => segments,
    async finish() {
      while (!(await segments.next()).done);
      if (failure) throw failure;
      return result;
    },
  };
  return transcript;
}

/** The worker counts bytes of UTF-8. @param {string} text @param {any[]} labels */
function withOwnOffsets(text, labels) {
  const [bytes, decoder] = [new TextEncoder().encode(text), new TextDecoder("utf-8", { ignoreBOM: true })];
  let [done, length] = [0, 0];
  return labels.map((label) => {
    if (label.text === undefined) return label;
    length += decoder.decode(bytes.subarray(done, label.start)).length;
    done = label.start;
    return { ...label, start: length, end: length + label.text.length };
  });
}

/** @type {typeof import("./index.d.ts").loadTask} */
export async function loadTask(source, options = {}) {
  const { remote, facts } = await start("task", source, options, []);
  return {
    ...facts,
    async embed(texts, { prompt } = {}) {
      const all = await remote.call("embed", { texts: listOf(texts), prompt });
      const width = all.length / texts.length;
      return texts.map((_, row) => all.subarray(row * width, (row + 1) * width));
    },
    async rank(query, texts) {
      const scores = await remote.call("rank", { query, texts: listOf(texts) });
      return texts
        .map((text, position) => ({ text, score: scores[position], position }))
        .sort((a, b) => b.score - a.score);
    },
    async classify(input) {
      if (typeof input !== "string") return remote.call("classifyImage", { image: sendableImage(input) });
      return withOwnOffsets(input, (await remote.call("classifyTexts", { texts: [input] }))[0]);
    },
    transcribe(samples, settings = {}) {
      if (!(samples instanceof Float32Array)) refuse("the samples must be a Float32Array");
      return transcriptOf(remote, { ...settings, samples: copyOf(samples) });
    },
    generate: (prompt, { images = [], ...settings } = {}) =>
      replyTo(remote, { prompt, images: images.map(sendableImage), settings }),
  };
}
