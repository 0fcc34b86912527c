// In a folder with model.pte, its inputs and peak.wasm, prints the engine's peak and the times on each count of threads.

import fs from "node:fs";
import { load } from "../../build/web/package/index.js";

const ROUNDS = 25;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function milliseconds(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

const { multiply } = (await WebAssembly.instantiate(fs.readFileSync("peak.wasm"))).instance.exports;
const nets = [await load("model.pte", { threads: 1 }), await load("model.pte", { threads: 2 })];
const inputs = nets[0].methods.forward.inputs.map(({ dtype, shape }, index) => {
  const { buffer } = new Uint8Array(fs.readFileSync(`input${index}.bin`));
  return { data: dtype === "int64" ? new BigInt64Array(buffer) : new Float32Array(buffer), shape };
});

// They take turns, so that all meet the same load. The first rounds let the engine compile.
const works = [() => multiply(1e7, 0.5), ...nets.map((net) => () => net.run(inputs))];
const times = works.map(() => []);
for (let round = -5; round < ROUNDS; ++round) {
  for (const [index, work] of works.entries()) {
    const time = await milliseconds(work);
    if (round >= 0) times[index].push(time);
  }
}
const [peak, runs] = [Math.min(...times[0]), times.slice(1).map(median)];
fs.writeFileSync("output.bin", (await nets[1].run(inputs))[0].data);
console.log(JSON.stringify({ productsPerMillisecond: (1e7 * 12 * 4) / peak, milliseconds: runs }));
