"""The drawings, read by an XML parser and by Graphviz, and the page in Chromium."""

import html
import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
import rushlight
import torch
from checks import Function, compiled
from torch import nn

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;\\N{}%s,; 模型 نموذج"

# It uses the page as a person would, and leaves what it saw in the title.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const boxes = () => all(".graph .call .box, .graph .folded .box").map((box) => box.getBoundingClientRect())
  .filter((box) => box.height > 0);
const press = (id) => document.getElementById(id).click();
const edges = () => all(".edge").map((edge) => edge.getAttribute("d")).join();
const seen = { elements: all("img, iframe, link, [src]").length, scripts: all("script").length,
               sections: all("h2").map((each) => each.textContent),
               charts: all("figure h3").map((each) => each.textContent), findings: all("li").length,
               overflows: document.documentElement.scrollWidth > innerWidth,
               text: document.body.textContent.slice(0, 99999) };
press("fold");
seen.folded = boxes().length;
all(".folded")[0]?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
seen.clicked = boxes().length;
press("fold");
const find = document.getElementById("find");
find.value = "tanh_2";
find.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
seen.found = all(".found .box").map((box) => box.getBoundingClientRect().height > 0);
press("unfold");
const open = boxes();
seen.unfolded = open.length;
seen.overlaps = open.filter((box, i) => i > 0 && box.top < open[i - 1].bottom).length;
seen.edges = edges();
press("closer");
seen.zoom = boxes()[0].width / open[0].width;
document.title = JSON.stringify(seen);
</script>"""


def in_chromium(page):
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text().replace("</body>", PROBE + "</body>"))
    # No name resolves, so neither the page nor the browser can reach a network.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags.append("--window-size=500,900")
    line = ["chromium", *flags, f"--user-data-dir={page.parent}/browser", "--dump-dom", probed.as_uri()]
    shown = subprocess.run(line, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown, re.DOTALL)[1]))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.layer(x).tanh()


@pytest.fixture(scope="module")
def model():
    blocks = nn.Sequential(Block(), Block(), Block())
    return Function(
        lambda self, x: self.blocks[HOSTILE](x).sort()[0], blocks=nn.ModuleDict({HOSTILE: blocks})
    )


def partitioned(model):
    x = torch.randn(2, 8)
    return compiled(model, x, target="tosa:TOSA-1.0+INT", quantize="int8", calibration=[(x,)])


def test_the_drawings(model, tmp_path):
    program = partitioned(model)
    for name in ("ours.svg", "graph.dot"):
        rushlight.inspect(program, graph=tmp_path / name)
    subprocess.run(["dot", "-Tsvg", "graph.dot", "-o", "theirs.svg"], cwd=tmp_path, check=True)
    for name in ("ours.svg", "theirs.svg"):
        drawing = ElementTree.parse(tmp_path / name).getroot()
        text = "\n".join("".join(each.itertext()) for each in drawing.iterfind(".//{*}text")).replace(
            "\xa0", " "
        )
        assert f"blocks.{HOSTILE}.2" in text
        assert re.search(
            r"float32\[2, 8\] as int8, scale [\d.]+, zero point -?\d+; weights int8\[8, 8\]", text
        )
        assert "on the CPU, because" in text
        assert sum(each.get("class") == "edge" for each in drawing.iter()) == 3 * 4 + 2
    boxes = ElementTree.parse(tmp_path / "ours.svg").iterfind(".//{*}g[@class='call']")
    colours = {box[0].text.split("\n")[0]: box[1].get("fill") for box in boxes}
    assert colours["linear"] == colours["add_2"] != colours["sort"]


def test_the_page(model, tmp_path):
    path = tmp_path / "<b>'\".pte"
    partitioned(model).save(path)
    report = rushlight.compare(path, model, (torch.randn(2, 8),), html=tmp_path / "page.html")
    seen = in_chromium(tmp_path / "page.html")
    assert seen["sections"] == ["Verdict", "Errors", "Profile", "Summary", "Memory", "Graph"]
    assert seen["charts"] == ["Error by layer", "Time by module", "Bytes by kind", "Memory over the run"]
    assert 1 <= seen["findings"] <= 3 and not seen["overflows"]
    assert (seen["elements"], seen["scripts"]) == (0, 2)
    assert HOSTILE in seen["text"] and path.name in seen["text"] and HOSTILE in report["layers"][-2]["module"]
    assert (seen["folded"], seen["clicked"], seen["unfolded"], seen["overlaps"]) == (4, 6, 12, 0)
    assert seen["found"] == [True] and seen["zoom"] == pytest.approx(1.25, rel=0.01)
    drawn = re.findall(r'class="edge".*? d="(.*?)"', (tmp_path / "page.html").read_text())
    assert seen["edges"] == ",".join(drawn)


def test_control_characters_reach_no_terminal(tmp_path, command):
    name = "a\x1b[2J\x9b\u202e"
    model = Function(lambda self, x: self.inner[name](x), inner=nn.ModuleDict({name: Block()}))
    rushlight.compile({name: rushlight.Method(model, (torch.randn(2, 8),))}).save(tmp_path / "model.pte")
    shown = command("inspect model.pte") + command("profile model.pte --seconds 0")
    shown += command("run model.pte --method other", 1)
    assert not set(shown) & set("\x1b\x9b\u202e") and r"a\u001b[2J" in shown
    assert json.loads(command("inspect model.pte --json"))["methods"][0]["name"] == name


def test_refusals(tmp_path):
    x = torch.randn(2, 8)
    with pytest.raises(rushlight.InputError, match=r"\.svg or \.dot"):
        rushlight.inspect(compiled(Block(), x), graph=tmp_path / "graph.png")
    with pytest.raises(rushlight.InputError, match="stripped"):
        rushlight.inspect(compiled(Block(), x, strip=True), graph=tmp_path / "graph.svg")


@pytest.mark.sweep
def test_a_graph_of_20_000_nodes_opens(tmp_path):
    model = nn.Sequential(*(nn.Sequential(*(Block() for _ in range(67))) for _ in range(100)))
    rushlight.profile(compiled(model, torch.randn(2, 8)), seconds=0, html=tmp_path / "page.html")
    seen = in_chromium(tmp_path / "page.html")
    assert (seen["folded"], seen["unfolded"], seen["overlaps"]) == (102, 20_102, 0)
