import { refuse } from "./errors.js";
import { copyOf, start } from "./remote.js";

export { loadLanguageModel } from "./chat.js";
export { RushlightError } from "./errors.js";
export { loadTask } from "./task.js";

/** @param {import("./index.d.ts").Tensor} tensor @param {number} index */
function sendableTensor(tensor, index) {
  if (!ArrayBuffer.isView(tensor?.data) || !Array.isArray(tensor.shape))
    refuse(
      `input ${index} must be { data, shape }, with a typed array such as a Float32Array and a list of sizes`,
    );
  const { data, shape, dtype } = tensor;
  return { bytes: copyOf(data), array: data[Symbol.toStringTag], shape, dtype };
}

/** @type {typeof import("./index.d.ts").load} */
export async function load(source, options = {}) {
  const { remote, facts } = await start("tensors", source, options, ["seed"]);
  return {
    ...facts,
    reset: () => remote.call("reset"),
    async run(inputs, { method } = {}) {
      if (!Array.isArray(inputs)) refuse("the inputs must be a list of tensors");
      const tensors = inputs.map(sendableTensor);
      const moved = tensors.map(({ bytes }) => bytes.buffer);
      const { outputs, mutated } = await remote.call("run", { method, tensors }, moved);
      inputs.forEach(({ data }, index) => {
        if (mutated[index]) new Uint8Array(data.buffer, data.byteOffset).set(mutated[index]);
      });
      return outputs;
    },
  };
}
