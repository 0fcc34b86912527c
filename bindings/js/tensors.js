// The worker's end of a model.

import { refuse } from "./errors.js";

/** Each type's number in C, and its array. The first with an array is the default for it. */
const TYPES = /** @type {const} */ ([
  ["uint8", 0, Uint8Array],
  ["int8", 1, Int8Array],
  ["int16", 2, Int16Array],
  ["int32", 3, Int32Array],
  ["int64", 4, BigInt64Array],
  ["uint16", 27, Uint16Array],
  ["float32", 6, Float32Array],
  ["float64", 7, Float64Array],
  ["float16", 5, Uint16Array],
  ["bfloat16", 15, Uint16Array],
  ["complex64", 9, Float32Array],
  ["bool", 11, Uint8Array],
]).map(([dtype, code, Elements]) => ({ dtype, code, Elements }));
const TENSOR_BYTES = 208;
const MOST_RANK = 12;

/** @param {import("./heap.js").Heap} heap @param {number} program @param {number} options @param {any} request */
export function serve(heap, program, options, { seed }) {
  const model = heap.create("load_program", program, options);
  if (!Number.isInteger(Number(seed ?? 0))) refuse(`seed is ${seed}, but must be whole`);
  if (seed !== undefined) heap.call("seed", model, BigInt(seed));

  /** @param {number} tensor */
  function describe(tensor) {
    const sizeAt = (/** @type {number} */ axis) =>
      Number(heap.view.getBigInt64(tensor + 16 + 8 * axis, true));
    const type = /** @type {(typeof TYPES)[0]} */ (TYPES.find(({ code }) => code === heap.word(tensor + 4)));
    return { ...type, shape: Array.from({ length: heap.word(tensor + 8) }, (_, axis) => sizeAt(axis)) };
  }

  /** @param {number} method */
  function portsOf(method) {
    const counts = heap.borrow(8);
    heap.check("count_ports", model, method, counts, counts + 4);
    const [inputs, outputs] = ["input", "output"].map((side, place) =>
      Array.from({ length: heap.word(counts + 4 * place) }, (_, index) => {
        const port = heap.borrow(248);
        heap.check(side, model, method, index, port);
        const { dtype, shape } = describe(port + 8);
        const scale = heap.view.getFloat32(port + 216, true);
        const zeroPoint = heap.view.getInt32(port + 220, true);
        return {
          name: heap.text(heap.word(port)),
          dtype,
          shape,
          scale,
          zeroPoint,
          mutated: !!heap.word(port + 224),
        };
      }),
    );
    return { inputs, outputs };
  }

  /**
   * @param {number} tensor @param {number} index
   * @param {{bytes: Uint8Array, array: string, shape: number[], dtype?: string}} given
   */
  function write(tensor, index, { bytes, array, shape, dtype }) {
    const name = array.replace("Clamped", "");
    const type = TYPES.find((each) => each.Elements.name === name && (dtype ?? each.dtype) === each.dtype);
    if (!type) refuse(`input ${index} is a ${array}, which cannot hold ${dtype ?? "any type of tensor"}`);
    if (shape.length > MOST_RANK || !shape.every((size) => Number.isSafeInteger(size) && size >= 0))
      refuse(
        `input ${index} has the shape [${shape}], but needs up to ${MOST_RANK} sizes, whole and not negative`,
      );
    const wanted = shape.reduce((count, size) => count * size, dtype === "complex64" ? 2 : 1);
    const count = bytes.length / type.Elements.BYTES_PER_ELEMENT;
    if (count !== wanted)
      refuse(`input ${index} has ${count} numbers, and the shape [${shape}] takes ${wanted}`);
    const sizes = heap.borrow(new Uint8Array(BigInt64Array.from(shape, BigInt).buffer));
    heap.call("contiguous", tensor, heap.borrow(bytes), type.code, shape.length, sizes);
  }

  const contentOf = (/** @type {number} */ tensor) =>
    heap.bytes(heap.word(tensor), heap.call("byte_count", tensor)).slice();

  const methods = new Map();
  for (let index = 0; heap.call("method_name", model, index); ++index) {
    const name = heap.call("method_name", model, index);
    methods.set(heap.text(name), portsOf(name));
  }

  const calls = {
    reset: () => void heap.call("reset", model),

    /** @param {{method?: string, tensors: Parameters<typeof write>[2][]}} values @param {ArrayBuffer[]} moved */
    run({ method, tensors }, moved) {
      const name = heap.string(method);
      const ports = methods.get(method) ?? portsOf(name);
      methods.set(method, ports);
      const inputs = heap.borrow(TENSOR_BYTES * tensors.length);
      const results = heap.borrow(TENSOR_BYTES * ports.outputs.length);
      for (const [index, tensor] of tensors.entries()) write(inputs + TENSOR_BYTES * index, index, tensor);
      heap.check("run", model, name, inputs, tensors.length, results, ports.outputs.length);
      const outputs = Array.from(ports.outputs, (_, index) => {
        const { dtype, shape, Elements } = describe(results + TENSOR_BYTES * index);
        const { buffer } = contentOf(results + TENSOR_BYTES * index);
        moved.push(buffer);
        return { data: new Elements(buffer), shape, dtype };
      });
      const mutated = tensors.map(
        (_, index) => ports.inputs[index].mutated && contentOf(inputs + TENSOR_BYTES * index),
      );
      return { outputs, mutated };
    },
  };
  return { calls, facts: { methods: Object.fromEntries(methods) } };
}
