// The worker's end of a task.

import { refuse } from "./errors.js";
import { serveModel } from "./language.js";

const ABILITIES = ["embed", "rank", "classify", "transcribe", "generate"];

/** @param {import("./heap.js").Heap} heap @param {number} program @param {number} options */
export function serve(heap, program, options) {
  const task = heap.create("task_load_program", program, options);
  const abilities = ABILITIES.filter((name) => heap.call("task_can", task, heap.string(name)));
  const language = abilities.includes("generate")
    ? serveModel(heap, heap.create("task_language", task), [])
    : undefined;

  const words = (/** @type {number[]} */ numbers) =>
    heap.borrow(new Uint8Array(Uint32Array.from(numbers).buffer));
  const floats = (/** @type {number} */ data, /** @type {number} */ count) =>
    new Float32Array(heap.view.buffer, data, count).slice();
  /** @param {string[]} texts */
  const listOf = (texts) => [words(texts.map((text) => heap.string(text))), texts.length];
  /** @param {{data: Uint8Array, width: number, height: number}[]} images */
  function imagesOf(images) {
    const fields = images.flatMap(({ data, width, height }) => {
      const channels = data.length / width / height;
      if (![1, 2, 3, 4].includes(channels) || !Number.isInteger(width) || !Number.isInteger(height))
        refuse(`an image of ${width} by ${height} pixels cannot have ${data.length} bytes`);
      return [heap.borrow(data), data.length, height, width, channels];
    });
    return words(fields);
  }

  /** @type {Record<string, (values: any) => unknown>} */
  const calls = {
    ...language?.calls,
    embed: ({ texts, prompt }) => heap.fill(floats, "embed", task, ...listOf(texts), heap.string(prompt)),
    rank: ({ query, texts }) => heap.fill(floats, "rank", task, heap.string(query), ...listOf(texts)),
    classifyTexts: ({ texts }) => heap.json("classify_texts", task, ...listOf(texts)),
    classifyImage: ({ image }) => heap.json("classify_image", task, imagesOf([image])),
    start({ prompt, images, settings }) {
      const sampling = language?.samplingOf(settings) ?? 0;
      return heap.create(
        "task_generate",
        task,
        heap.string(prompt),
        imagesOf(images),
        images.length,
        sampling,
      );
    },

    transcribe({ samples, rate = 0, ...settings }) {
      const audio = words([0, 0, heap.borrow(samples), samples.length / 4, rate, 1]);
      return heap.create("transcribe", task, audio, heap.string(JSON.stringify(settings)));
    },
    hear({ handle, known }) {
      const [goesOn, place] = [heap.borrow(4), heap.borrow(24)];
      const segments = [];
      heap.check("transcript_next", handle, goesOn);
      for (let index = known; ; ++index) {
        heap.call("transcript_segment", place, handle, index);
        if (!heap.word(place + 16)) break;
        const [start, end] = new Float64Array(heap.view.buffer, place, 2);
        segments.push({ start, end, text: heap.text(heap.word(place + 16)) });
      }
      return {
        segments,
        goesOn: heap.word(goesOn) !== 0,
        progress: heap.module._rushlight_transcript_progress(handle),
      };
    },
    endTranscript({ handle }) {
      const as = (/** @type {string} */ name) =>
        heap.fill((data) => heap.text(data), "transcript_format", handle, heap.string(name));
      const result = { ...JSON.parse(as("json")), srt: as("srt"), vtt: as("vtt") };
      heap.call("transcript_free", handle);
      return result;
    },
  };
  return { calls, facts: { abilities } };
}
