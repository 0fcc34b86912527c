"use strict";

const element = (id) => document.getElementById(id);
const messages = [];
// While a reply is under way, it can end that.
let controller = null;

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${element("key").value}` };
  const response = await fetch(`v1/${path}`, { headers, ...options });
  if (response.status === 401) element("key").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function showingErrors(work) {
  element("error").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") element("error").textContent = error.message;
  }
}

async function listModels() {
  const { data } = await (await request("models")).json();
  element("model").replaceChildren(...data.map(({ id }) => new Option(id)));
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
  const article = add(element("log"), "article", text);
  article.className = role;
  return article;
}

async function receive(reply, article) {
  const thoughts = add(article, "details");
  add(thoughts, "summary", "Reasoning");
  thoughts.hidden = true;
  const answer = add(article, "div");
  const body = JSON.stringify({ model: element("model").value, messages, stream: true });
  for await (const data of eventsOf(await request("chat/completions", { method: "POST", body, signal: controller.signal }))) {
    if (data === "[DONE]") continue;
    const { error, choices } = JSON.parse(data);
    if (error) throw new Error(error.message);
    const { content = "", reasoning_content: thought = "" } = choices[0].delta;
    const log = element("log");
    const isAtEnd = log.scrollHeight - log.scrollTop < log.clientHeight + 80;
    reply.content += content;
    answer.append(content);
    thoughts.append(thought);
    thoughts.hidden &&= !thought;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

async function send() {
  const content = element("message").value;
  if (!content.trim()) return;
  element("message").value = "";
  messages.push({ role: "user", content });
  const turns = [addTurn("user", content), addTurn("assistant", "")];
  turns[1].scrollIntoView();
  const reply = { role: "assistant", content: "" };
  controller = new AbortController();
  element("send").textContent = "Stop";
  element("clear").disabled = true;
  await showingErrors(() => receive(reply, turns[1]));
  controller = null;
  element("send").textContent = "Send";
  element("clear").disabled = false;
  if (reply.content || !element("error").textContent) {
    messages.push(reply);
    return;
  }
  // A message that was refused goes back to be mended.
  messages.pop();
  for (const turn of turns) turn.remove();
  element("message").value ||= content;
}

element("form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (controller) controller.abort();
  else send();
});
element("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!controller) send();
});
element("clear").addEventListener("click", () => {
  messages.length = 0;
  element("log").replaceChildren();
});
element("key").addEventListener("change", () => showingErrors(listModels));
showingErrors(listModels);
