// Does what test_javascript.py asks, in Node or in a page, and gives lines for it to check.

const CHAT = "模型 chät.pte";
const SETTINGS = { max_tokens: 9, temperature: 1, seed: 3 };
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int64: BigInt64Array,
  int32: Int32Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};
const one = () => ({ data: Float32Array.of(1), shape: [1] });
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function outcomeOf(work) {
  try {
    return `fine ${await work()}`;
  } catch (error) {
    return `${error.name} ${error.kind} ${error.message}`;
  }
}

/** `read` gives the bytes of a file, or null. */
export function tasks({ load, loadLanguageModel }, read, options) {
  return {
    async *results() {
      const cases = new TextDecoder().decode(await read("cases.txt")).split("\n");
      for (const [turn, line] of cases.entries()) {
        const [name, ...shapes] = line.split(";");
        const bytes = await read(`${name}.pte`);
        const sources = [`${name}.pte`, bytes, new Blob([bytes]), bytes.buffer];
        const net = await load(sources[turn % 4], { ...options, data: (await read(`${name}.ptd`)) ?? [] });
        const inputs = [];
        for (const [index, { dtype }] of Object.values(net.methods)[0].inputs.entries()) {
          const data = new ARRAYS[dtype]((await read(name + index)).buffer);
          inputs.push({ data, dtype, shape: shapes[index].split(" ").filter(Boolean).map(Number) });
        }
        for (const { dtype, shape, data } of (await Promise.all([net.run(inputs), net.run(inputs)])).flat()) {
          const digits = Array.from(new Uint8Array(data.buffer), (byte) =>
            byte.toString(16).padStart(2, "0"),
          );
          yield `${dtype};[${shape}];${digits.join("")}`;
        }
        await net.close();
      }
    },

    async *replies() {
      const model = await loadLanguageModel(CHAT, { ...options, draft: CHAT });
      const [chat, other] = [await model.chat({ system: "Größe 🎈" }), await model.chat()];
      const replies = [
        model.generate("🎈", SETTINGS),
        model.generate([{ role: "user", content: "🎈" }], SETTINGS),
        model.complete("🎈", SETTINGS),
        model.complete(await model.encode("a🎈\0"), SETTINGS),
        chat.send("🎈", SETTINGS),
      ];
      for (const result of await Promise.all(replies.map((reply) => reply.finish())))
        yield JSON.stringify(result);
      await other.restore(await chat.save({ cache: true }));
      yield JSON.stringify(await other.history());
      await model.close();
    },

    async *features() {
      const progress = [];
      const net = await load("mapped.pte", { ...options, onProgress: (step) => progress.push(step) });
      const doubles = await load("doubles.pte");
      const counter = await load("counter.pte");
      const all = Float32Array.of(1, 2, 3);
      await doubles.run([{ data: all.subarray(1, 2), shape: [1] }]);
      await counter.run([one()]);
      await counter.reset();

      const model = await loadLanguageModel("hybrid.pte", { adapters: { "../legal": "hybrid.lora" } });
      const reply = model.generate("🎈", SETTINGS);
      const [, pieces] = await Promise.all([reply.finish(), Array.fromAsync(reply)]);
      const adapted = model.complete([5, 300], { max_tokens: 4, adapter: "../legal" });
      yield JSON.stringify({
        threads: net.threads,
        relaxedSimd: net.relaxedSimd,
        version: net.version,
        progress: progress.at(-1),
        mutated: [...all],
        afterReset: (await counter.run([one()]))[0].data[0],
        streamed: pieces.join(""),
        decoded: await model.decode(await model.encode("\ufeffa🎈\0")),
        adapted: (await adapted.finish()).tokens,
        chosen: (await model.generate("?", { schema: { enum: [[1, true]] } }).finish()).message.content,
      });
    },

    async *faults() {
      const [net, model] = [await load("counter.pte"), await loadLanguageModel(CHAT)];
      const chat = await model.chat();
      await chat.close();
      for (const work of [
        () => load("cut.pte"),
        () => load("absent.pte"),
        () => load(new Uint8Array()),
        () => load(7),
        () => load("counter.pte", { thread: 2 }),
        () => load("counter.pte", { threads: -1 }),
        () => load("shipped.pte"),
        () => load("counter.pte", { signal: AbortSignal.abort() }),
        () => load("counter.pte", { onProgress: () => JSON.parse("?") }),
        () => loadLanguageModel("counter.pte"),
        () => net.run([{ data: BigInt64Array.of(1n), shape: [1] }]),
        () => net.run([{ data: new Float32Array(2), shape: [2] }]),
        () => net.run([one(), one()]),
        () => net.run([one()], { method: "backward" }),
        () => net.run([{ data: new Float32Array(1), shape: [3] }]),
        () => net.run([{ data: new Float32Array(1), shape: [-1, -1] }]),
        () => net.run([{ ...one(), dtype: "bool" }]),
        () => net.run([{ data: [1], shape: [1] }]),
        () => net.run(one()),
        () => model.generate("a", { stops: 1 }).finish(),
        () => model.generate("a\0b").finish(),
        () => model.generate("\ud800").finish(),
        () => model.generate("a", { adapter: "/tmp/0.lora" }).finish(),
        () => model.complete([1.5]).finish(),
        () => model.decode(5),
        () => Array.fromAsync(model.generate("a", { temperature: Number.NaN })),
        () => model.chat({ sytem: "" }),
        () => chat.send("a").finish(),
        async () => (await model.chat()).restore(Uint8Array.of(1, 2, 3)),
        async () => (await net.run([one()]))[0].data,
        async () => (await net.close()) ?? net.run([one()]),
      ])
        yield await outcomeOf(work);
    },

    async *large() {
      for (const threads of [1, 2]) {
        const net = await load("large.pte", { threads });
        const [y] = await net.run([{ data: new Float32Array(1500).fill(1), shape: [1500] }]);
        yield JSON.stringify([...y.data]);
        await net.close();
      }
      yield await outcomeOf(() => load("large.pte", { memoryLimit: 1 }));
    },

    async *closing() {
      const net = await load("loop.pte", { loopBudget: 2 ** 50 });
      const run = outcomeOf(() => net.run([one()]));
      // The timer fires only if the endless run leaves this thread free.
      await pause(100);
      await net.close();
      yield await run;

      const model = await loadLanguageModel("endless.pte");
      const [left, cancelled, cut] = [1, 0, 0].map((temperature) =>
        model.complete("a", { temperature, seed: 1 }),
      );
      for await (const _ of left) break;
      yield (await left.finish()).end;
      setTimeout(cancelled.cancel, 50);
      yield (await cancelled.finish()).end;
      setTimeout(model.close, 50);
      yield await outcomeOf(cut.finish);
    },

    /** For Node, with --expose-gc. Gives the bytes that it holds after each quarter of the work. */
    async *leaks() {
      const [net, model] = [await load("mapped.pte"), await loadLanguageModel("endless.pte")];
      const input = { data: new Float32Array(512), shape: [512] };
      for (const count of Array(4).fill(options.loads / 4)) {
        for (let round = 0; round < count; ++round) {
          const other = await load("counter.pte", { threads: round % 10 === 0 ? 2 : 1 });
          await other.run([one()]);
          await other.close();
        }
        for (let round = 0; round < 10_000; ++round) await net.run([input]);
        for (let round = 0; round < 300; ++round) await model.complete("a", { max_tokens: 2 }).finish();
        globalThis.gc();
        await pause(100);
        yield String(process.memoryUsage.rss());
      }
    },
  };
}
