const key = document.querySelector("input");
const model = document.querySelector("select");
const field = document.querySelector("textarea");
const form = document.querySelector("form");
const log = document.querySelector("main");
const warning = document.querySelector("p");
const [clearButton, sendButton] = Array.from(document.querySelectorAll("button"));
const messages = [];
// While a reply is under way, it can end that.
let controller = null;

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key.value}` };
  const response = await fetch(`v1/${path}`, { headers, ...options });
  if (response.status === 401) key.hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function showingErrors(work) {
  warning.textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") warning.textContent = error.message;
  }
}

async function listModels() {
  const { data } = await (await request("models")).json();
  const writers = data.filter(({ abilities }) => abilities.includes("generate"));
  model.replaceChildren(...writers.map(({ id }) => new Option(id)));
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    yield* events.map((event) => event.slice("data: ".length));
  }
}

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function addTurn(role, text) {
  const article = add(log, "article", text);
  article.className = role;
  return article;
}

async function receive(reply, article) {
  const thoughts = add(article, "details");
  add(thoughts, "summary", "Reasoning");
  thoughts.hidden = true;
  const answer = add(article, "div");
  const body = JSON.stringify({ model: model.value, messages, stream: true });
  for await (const data of eventsOf(
    await request("chat/completions", { method: "POST", body, signal: controller.signal }),
  )) {
    if (data === "[DONE]") continue;
    const { error, choices } = JSON.parse(data);
    if (error) throw new Error(error.message);
    const { content = "", reasoning_content: thought = "" } = choices[0].delta;
    const isAtEnd = log.scrollHeight - log.scrollTop < log.clientHeight + 80;
    reply.content += content;
    answer.append(content);
    thoughts.append(thought);
    thoughts.hidden &&= !thought;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

async function send() {
  const content = field.value;
  if (!content.trim()) return;
  field.value = "";
  messages.push({ role: "user", content });
  const turns = [addTurn("user", content), addTurn("assistant", "")];
  turns[1].scrollIntoView();
  const reply = { role: "assistant", content: "" };
  controller = new AbortController();
  sendButton.textContent = "Stop";
  clearButton.disabled = true;
  await showingErrors(() => receive(reply, turns[1]));
  controller = null;
  sendButton.textContent = "Send";
  clearButton.disabled = false;
  if (reply.content || !warning.textContent) {
    messages.push(reply);
    return;
  }
  // A message that was refused goes back to be mended.
  messages.pop();
  for (const turn of turns) turn.remove();
  field.value ||= content;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (controller) controller.abort();
  else send();
});
field.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!controller) send();
});
clearButton.addEventListener("click", () => {
  messages.length = 0;
  log.replaceChildren();
});
key.addEventListener("change", () => showingErrors(listModels));
showingErrors(listModels);
