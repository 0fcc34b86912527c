import { load, loadLanguageModel } from "rushlight";

/** @returns {any} */
const find = (/** @type {string} */ selector) => document.querySelector(selector);
const say = (/** @type {unknown} */ text) => find("#status").replaceChildren(String(text));
const element = (/** @type {string} */ tag, textContent = "") =>
  Object.assign(document.createElement(tag), { textContent });
/** @type {import("rushlight").LoadOptions} */
const options = { onProgress: ({ loaded }) => say(`Fetching the model: ${Math.round(loaded / 1e6)} MB`) };

// Each model is fetched when it is first needed.
/** @type {Promise<import("rushlight").Model> | undefined} */
let classifier;
/** @type {import("rushlight").Chat | undefined} */
let chat;

async function classify(/** @type {File} */ file) {
  const photo = await createImageBitmap(file);
  const side = Math.min(photo.width, photo.height);
  const context = find("canvas").getContext("2d");
  find("canvas").hidden = false;
  context.imageSmoothingQuality = "high";
  context.clearRect(0, 0, 224, 224);
  context.drawImage(photo, (photo.width - side) / 2, (photo.height - side) / 2, side, side, 0, 0, 224, 224);

  classifier ??= load("classifier.pte", options);
  const [net, labels] = await Promise.all([classifier, fetch("labels.json").then((got) => got.json())]);
  const start = performance.now();
  const [odds, classes] = await net.run([
    { data: context.getImageData(0, 0, 224, 224).data, shape: [224, 224, 4] },
  ]);
  say(`Classified in ${Math.round(performance.now() - start)} ms. Threads: ${net.threads}.`);
  const line = (/** @type {number} */ place) =>
    element("li", `${labels[Number(classes.data[place])]}: ${Math.round(100 * Number(odds.data[place]))}%`);
  find("#labels").replaceChildren(...[0, 1, 2].map(line));
}

async function answer(/** @type {string} */ message) {
  const paragraph = element("p");
  find("#transcript").append(element("p", message), paragraph);
  chat ??= await (await loadLanguageModel("chat.pte", options)).chat({ dropOldest: true });
  const reply = chat.send(message, { max_tokens: 300 });
  find("#stop").onclick = reply.cancel;
  say("Writing…");
  for await (const piece of reply) paragraph.append(piece);
  say(`${Math.round((await reply.finish()).speed.tokensPerSecond)} tokens per second.`);
}

find("#photo").onchange = () => classify(find("#photo").files[0]).catch(say);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer?.files ?? [];
  if (file) classify(file).catch(say);
};
find("form").onsubmit = async (/** @type {Event} */ event) => {
  event.preventDefault();
  const message = find("#message").value;
  find("form").reset();
  find("button").disabled = true;
  await answer(message).catch(say);
  find("button").disabled = false;
};
