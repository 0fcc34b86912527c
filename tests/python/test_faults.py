"""Full disks, kills, interrupts, forks and threads. Each that could harm the test runs in its own process."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled
from torch import nn


def endless(x):
    return torch.while_loop(lambda y: y.sum() > -1, lambda y: ((y @ y).tanh().abs(),), (x,))[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    layers = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).eval()
    torch.export.save(torch.export.export(layers, (torch.randn(64, 512),)), folder / "layers.pt2")
    rushlight.compile(folder / "layers.pt2").save(folder / "layers.pte")
    compiled(endless, torch.ones(64, 64)).save(folder / "endless.pte")
    return folder


def in_python(folder, code):
    start = """
    import os, resource, signal, threading, time, numpy as np, rushlight
    x, square = np.ones((64, 512), "float32"), np.ones((64, 64), "float32")
    """
    line = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code)]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_that_is_cut_short_leaves_the_old_file(folder, tmp_path, is_killed):
    """A limit on the size of files fails a write halfway, as a full disk does, or kills the process there."""
    (tmp_path / "model.pte").write_text("the old one")
    result = in_python(
        folder,
        f"""
        program = rushlight.compile("layers.pt2")
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if is_killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (99_999, 99_999))
        program.save("{tmp_path}/model.pte")
        """,
    )
    assert (tmp_path / "model.pte").read_text() == "the old one"
    if is_killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "rushlight.Error: cannot write" in result.stderr.replace("._errors", "")
        assert os.listdir(tmp_path) == ["model.pte"]


def test_running_out_of_memory_is_an_error_and_the_model_goes_on(folder):
    def repeat(x, count):
        torch._check(count.item() >= 0)
        return x.repeat(count.item()).cumsum(0)[-1:]

    compiled(repeat, torch.ones(1), torch.tensor(3)).save(folder / "greedy.pte")
    result = in_python(
        folder,
        """
        net, limited = rushlight.load("greedy.pte"), rushlight.load("greedy.pte", memory_limit=10**6)
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        for model, count in [(net, 2**30), (net, 2**45), (limited, 10**6)]:
            try:
                model(x[0, :1], np.array(count))
            except rushlight.Error as error:
                print("out of memory" in str(error), model(x[0, :1], np.array(3)))
        """,
    )
    assert result.stdout == "True [3.]\n" * 3, result.stderr


@pytest.mark.parametrize("command", ["run", "bench"])
@pytest.mark.parametrize("limit", ["loop_budget", "memory_limit"])
def test_the_command_takes_limits(command, limit, tmp_path):
    compiled(endless, x := torch.ones(30, 30)).save(tmp_path / "model.pte")
    np.save(tmp_path / "x.npy", x)
    line = f"rushlight {command} model.pte x.npy --{limit.replace('_', '-')} 50"
    result = subprocess.run(line.split(), cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and limit in result.stderr


def test_a_small_file_cannot_claim_huge_memory():
    with pytest.raises(rushlight.Error, match="out of memory"):
        compiled(lambda x: x.expand(2**20, 2**20).cumsum(0).sum(), torch.ones(1, 1))
    program = compiled(lambda x: x.expand(999, 999).cumsum(0).sum(), torch.ones(1, 1))
    with pytest.raises(rushlight.Error, match=r"needs \d+ bytes, and the memory_limit is 1000"):
        rushlight.load(program, memory_limit=1000)


@pytest.mark.parametrize(
    "work",
    [
        'rushlight.load("endless.pte", loop_budget=2**60)(square)',
        'rushlight.profile("layers.pte", seconds=999)',
        'rushlight.compile("layers.pt2", quantize="int8", calibration="many")',
    ],
)
def test_ctrl_c_stops_long_work(folder, work):
    (folder / "many").mkdir(exist_ok=True)
    np.save(folder / "sample.npy", np.ones((99, 64, 512), "float32"))
    for number in range(len(os.listdir(folder / "many")), 9999):
        (folder / f"many/{number}.npy").symlink_to("../sample.npy")
    result = in_python(
        folder,
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts without it.
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            print(rushlight.load("layers.pte")(x).shape)
        """,
    )
    assert result.stdout == "(64, 512)\n", result.stderr


def test_another_thread_runs_meanwhile_and_can_cancel(folder):
    net = rushlight.load(folder / "endless.pte", loop_budget=2**60)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(net, torch.ones(64, 64))
        while not call.done():
            net.cancel()
            time.sleep(0.01)
    assert "cancelled" in str(call.exception())


def test_threads_that_share_a_model_take_turns():
    def counting(m, x):
        m.count += 1
        return m.layer(x), m.count * 1

    model = Function(counting, layer=nn.Linear(256, 256), count=torch.tensor(0))
    inputs = torch.randn(200, 32, 256)
    net = rushlight.load(compiled(model, inputs[0]), threads=2)
    with ThreadPoolExecutor(4) as pool:
        results, counts = zip(*pool.map(net, inputs), strict=True)
    assert_matches(torch.stack(results), model.layer(inputs))
    assert sorted(counts) == list(range(1, 201))


def test_a_call_that_could_only_wait_for_ever_is_refused(folder):
    result = in_python(
        folder,
        """
        net = rushlight.load("endless.pte", loop_budget=2**60)
        def attempt(*_):
            try:
                net(square)
            except rushlight.Error as error:
                print(error, flush=True)
        signal.signal(signal.SIGALRM, lambda *_: (attempt(), net.cancel()))
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        attempt()
        threading.Thread(target=attempt, daemon=True).start()
        time.sleep(0.5)
        attempt() if os.fork() == 0 else os.wait()
        os._exit(0)
        """,
    )
    within, cancelled, forked = result.stdout.splitlines()
    assert "within its own run" in within and "cancelled" in cancelled and "load it again" in forked


def test_a_forked_child_runs_old_models_and_new(folder):
    result = in_python(
        folder,
        """
        net = rushlight.load("layers.pte", threads=2)
        want = net(x)
        if os.fork() == 0:
            print((net(x) == want).all(), (rushlight.load("layers.pte", threads=2)(x) == want).all())
            del net
        else:
            print(os.wait()[1], (net(x) == want).all())
        """,
    )
    assert result.stdout == "True True\n0 True\n", result.stderr


def test_idle_workers_sleep_and_too_many_give_the_same_results(folder):
    def state_of(thread):
        with open(f"/proc/self/task/{thread}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0]

    x, others = torch.randn(64, 512), set(os.listdir("/proc/self/task"))
    net = rushlight.load(folder / "layers.pte", threads=32)
    workers = set(os.listdir("/proc/self/task")) - others
    assert len(workers) == 31 and torch.equal(net(x), rushlight.load(folder / "layers.pte", threads=1)(x))
    deadline = time.monotonic() + 30
    while {state_of(worker) for worker in workers} != {"S"}:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("scale", [10, pytest.param(100, marks=pytest.mark.sweep)])
def test_memory_does_not_grow(folder, scale):
    """The sweep is a million runs, and 10,000 loads."""
    rows = ({0: torch.export.Dim("rows")},)
    compiled(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.ones(2, 8), shapes=rows).save(
        folder / "small.pte"
    )
    result = in_python(
        folder,
        f"""
        def resident():
            pages, of_files = map(int, open("/proc/self/statm").read().split()[1:3])
            return (pages - of_files) * resource.getpagesize()
        net = rushlight.load("small.pte", threads=2)
        for count, work in [
            ({scale} * 10_000, lambda i: net(x[: 1 + i % 7, :8])),
            ({scale} * 100, lambda i: rushlight.load("small.pte", threads=2)(x[:2, :8])),
        ]:
            for i in range(1500):  # Python's lists of free objects fill up first.
                work(i)
            sizes = [resident()]
            for _ in range(4):
                for i in range(count // 4):
                    work(i)
                sizes.append(resident())
            print(np.diff(sizes).min())
        """,
    )
    # A thread that starts late takes its memory once, but a leak shows in every quarter.
    assert [int(grown) <= 0 for grown in result.stdout.split()] == [True, True], result
