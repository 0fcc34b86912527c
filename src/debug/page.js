// Folds, zooms and searches the graph that svg.cpp drew. Names are only ever read as text.
(() => {
  /** @type {SVGSVGElement} */
  const graph = document.querySelector("svg.graph");
  if (!graph) return;
  const view = document.getElementById("view");
  const [start, left, box, gap, heading, indent] = ["start", "left", "box", "gap", "heading", "indent"].map(
    (name) => Number(graph.dataset[name]),
  );
  const width = graph.viewBox.baseVal.width;
  const modules = [...graph.querySelectorAll(".module")];
  const calls = [...graph.querySelectorAll(".call")];
  const edges = [...graph.querySelectorAll(".edge")];
  let height = 0;
  let zoom = 1;

  function resize() {
    graph.setAttribute("viewBox", `0 0 ${width} ${height}`);
    graph.setAttribute("width", String(width * zoom));
    graph.setAttribute("height", String(height * zoom));
  }

  function layOut() {
    const tops = [];
    let y = start;
    const put = (element, top) => element.setAttribute("transform", `translate(${left} ${top})`);
    const addRow = (element, count) => {
      put(element, y);
      for (let i = 0; i < count; ++i) tops.push(y);
      y += box + gap;
    };
    const fill = (inside) => {
      for (const item of inside.children) {
        const [folded, within, border] = item.children;
        if (item.classList.contains("call")) {
          addRow(item, 1);
        } else if (item.classList.contains("shut")) {
          addRow(folded, Number(item.dataset.count));
        } else {
          const top = y;
          y += heading;
          fill(within);
          put(border, top);
          border.firstChild.setAttribute("height", y - top - gap / 2);
          y += gap / 2;
        }
      }
    };
    fill(graph.querySelector(".inside"));
    const rows = new Map([...new Set(tops)].map((top, row) => [top, row]));
    for (const edge of edges) {
      const [source, user, lane] = edge.getAttribute("data-way").split(" ");
      const [from, to] = [tops[source], tops[user]];
      const distance = rows.get(to) - rows.get(from);
      const straight = `M${left + indent} ${from + box}V${to}`;
      const round = `M${left} ${from + box - gap}H${lane}V${to + gap}H${left}`;
      edge.setAttribute("d", distance === 0 ? "" : distance === 1 ? straight : round);
    }
    height = y;
    resize();
  }

  function fold(isShut) {
    for (const module of modules) module.classList.toggle("shut", isShut(module));
    layOut();
  }

  function scale(factor) {
    const middle = (view.scrollTop + view.clientHeight / 2) / zoom;
    zoom = Math.min(4, Math.max(0.05, zoom * factor));
    resize();
    view.scrollTop = middle * zoom - view.clientHeight / 2;
  }

  function show(call) {
    for (const module of modules) if (module.contains(call)) module.classList.remove("shut");
    layOut();
    view.scrollTop = call.transform.baseVal[0].matrix.f * zoom - view.clientHeight / 3;
  }

  function findNext(text) {
    const last = calls.findIndex((call) => call.classList.contains("found"));
    calls[last]?.classList.remove("found");
    const next = [...calls.slice(last + 1), ...calls].find((call) =>
      call.firstChild.textContent.includes(text),
    );
    if (!next) return;
    next.classList.add("found");
    show(next);
  }

  const tool = (tag, properties) =>
    document.getElementById("tools").appendChild(Object.assign(document.createElement(tag), properties));
  tool("button", { id: "fold", textContent: "Fold all", onclick: () => fold(() => true) });
  tool("button", { id: "unfold", textContent: "Unfold all", onclick: () => fold(() => false) });
  tool("button", { id: "closer", textContent: "Zoom in", onclick: () => scale(1.25) });
  tool("button", { id: "further", textContent: "Zoom out", onclick: () => scale(0.8) });
  const onkeydown = (event) => event.key === "Enter" && findNext(event.target.value);
  tool("input", {
    id: "find",
    type: "search",
    placeholder: "Find a call",
    ariaLabel: "Find a call",
    onkeydown,
  });
  tool("span", { textContent: "Click a module's name to fold or unfold it. Ctrl and the wheel zoom." });

  graph.onclick = (event) => {
    const clicked = /** @type {Element} */ (event.target);
    clicked.closest(".folded, .border")?.parentElement.classList.toggle("shut");
    layOut();
  };
  view.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      scale(Math.exp(-event.deltaY / 400));
    },
    { passive: false },
  );

  // A large graph starts folded, but for modules that hold most of it.
  fold((module) => calls.length > 40 && module.dataset.count < calls.length / 2);
  const diverging = graph.querySelector(".call.diverges");
  if (diverging) show(diverging);
})();
