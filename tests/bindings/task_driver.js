// Prints a line of JSON for each use of a task that test_tasks.py lists.

import fs from "node:fs";
import { loadTask } from "rushlight";

const print = (value) => console.log(JSON.stringify(value));
const load = (name) => loadTask(`${name}.pte`, { threads: 1 });
const texts = ["Größe 🎈 of the list", "A name is bound."];
const image = { data: new Uint8ClampedArray(fs.readFileSync("pixels")), width: 40, height: 30 };
const samples = new Float32Array(new Uint8Array(fs.readFileSync("samples")).buffer);

const embedder = await load("embedder");
print((await embedder.embed(texts, { prompt: "query" })).map((row) => [...row]));
print((await embedder.rank("name", texts)).sort((a, b) => a.position - b.position).map(({ score }) => score));
const entities = await (await load("token_classifier")).classify(texts[0]);
print([entities.filter(({ text, start, end }) => texts[0].slice(start, end) === text)]);
print(await (await load("image_classifier")).classify(image));

const transcript = (await load("ctc")).transcribe(samples);
const [first] = await Array.fromAsync(transcript);
print([first.start, first.end, (await transcript.finish()).segments[0].text, transcript.progress]);

const seer = await load("vision_language");
print(await seer.generate("What?", { images: [image], max_tokens: 6 }).finish());
print([seer.abilities.includes("generate"), await seer.embed(texts).catch(({ message }) => message)]);
