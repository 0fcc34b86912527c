"""The builds for other systems, and what runs them here."""

import contextlib
import functools
import http.server
import os
import subprocess
import threading
from pathlib import Path

from selenium import webdriver

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
NODE = BUILD / "emscripten/bin/node"


@functools.cache
def wine():
    """The start of a command. Its server stays for a minute, and holds no pipe that a test waits on."""
    settings = [
        f"WINEPREFIX={BUILD}/wine",
        "WINEDEBUG=-all",
        "WINEDLLOVERRIDES=mscoree,mshtml=",
        "LC_ALL=C.UTF-8",
    ]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    os.makedirs(BUILD / "wine", exist_ok=True)
    subprocess.run(["env", *settings, "wineserver", "-p60"], **quiet)
    subprocess.run(["env", *settings, "wine", "cmd", "/c", "exit"], check=True, **quiet)
    return ["env", *settings, "wine"]


def install_package(folder, tarball=None):
    """Makes the folder a project that has the npm package."""
    settings = os.environ | {
        "PATH": f"{NODE.parent}:{os.environ['PATH']}",
        "npm_config_cache": f"{folder}/npm",
    }

    def npm(*words):
        return subprocess.check_output(
            ["npm", *words, "--offline", "--silent"], cwd=folder, env=settings, text=True
        )

    (folder / "package.json").write_text('{"type": "module"}')
    npm("install", tarball or npm("pack", BUILD / "web/package").strip())


def chromium():
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-background-networking", "--no-proxy-server"):
        options.add_argument(argument)
    options.timeouts = {"script": 120_000}
    return webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver"))


@contextlib.contextmanager
def served(folder, is_isolated):
    """Gives the address of a server for the folder."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            if is_isolated:
                self.send_header("Cross-Origin-Opener-Policy", "same-origin")
                self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
