"""Leaves the npm package, the jar, and the archives for Windows and macOS in dist."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
BUILD, DIST = ROOT / "build", ROOT / "dist"
NAME = "rushlight-" + tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
# Each folder of an archive, and the built files in it.
ARCHIVES = {
    "windows-x86_64": {
        "bin": ["bin/rushlight.exe", "bin/rushlight.dll", "bin/rushlight-tasks.dll"],
        "lib": ["src/rushlight.lib", "src/rushlight-tasks.lib"],
    },
    "macos-arm64": {
        "bin": ["bin/rushlight"],
        "lib": [
            "src/librushlight.dylib",
            "src/librushlight.1.dylib",
            "src/librushlight-tasks.dylib",
            "src/librushlight-tasks.1.dylib",
        ],
    },
}
# By the names that `Loader` makes from the JVM's properties.
NATIVE = {
    "linux-x86_64": "linux/bindings/jvm/librushlight_jni.so",
    "mac-aarch64": "macos/bindings/jvm/librushlight_jni.dylib",
    "windows-x86_64": "windows/bin/rushlight_jni.dll",
}


def notices() -> str:
    """The licences of the libraries that are linked in."""
    packages = ["libboost1.81-dev", "libcli11-dev", "libflatbuffers-dev", "libfmt-dev", "libonig-dev"]
    packages += ["libprotozero-dev", "libsimdjson-dev", "libutf8proc-dev", "zlib1g-dev"]
    return "\n\n".join(Path(f"/usr/share/doc/{name}/copyright").read_text() for name in packages)


def pack_archive(system: str, folders: dict[str, list[str]]) -> None:
    port = system.partition("-")[0]
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary, NAME)
        for folder, files in folders.items():
            (top / folder).mkdir(parents=True)
            for file in files:
                shutil.copy(BUILD / port / file, top / folder, follow_symlinks=False)
        (top / "include/rushlight").mkdir(parents=True)
        for header in ("c.h", "c_extensions.h", "c_tasks.h", "c_text.h"):
            shutil.copy(ROOT / "include/rushlight" / header, top / "include/rushlight")
        if port == "macos":
            shutil.copy(ROOT / "bindings/swift/module.modulemap", top / "include")
        shutil.copy(ROOT / "LICENSE", top)
        (top / "NOTICES").write_text(notices())
        shutil.make_archive(
            f"{DIST}/{NAME}-{system}", "zip" if port == "windows" else "gztar", temporary, NAME
        )


def pack_jar() -> None:
    path = shutil.copy(BUILD / "linux/bindings/jvm/rushlight.jar", DIST / f"{NAME}.jar")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as jar:
        for system, file in NATIVE.items():
            jar.write(BUILD / file, f"rushlight/{system}/{Path(file).name}")
        jar.write(ROOT / "LICENSE", "META-INF/LICENSE")
        jar.writestr("META-INF/NOTICES", notices())


def pack_npm() -> None:
    (BUILD / "web/package/NOTICES").write_text(notices())
    settings = os.environ | {"PATH": f"{BUILD}/emscripten/bin:{os.environ['PATH']}"}
    subprocess.run(
        ["npm", "pack", "--offline", "--silent", BUILD / "web/package"], cwd=DIST, env=settings, check=True
    )


def main() -> None:
    DIST.mkdir(exist_ok=True)
    pack_npm()
    pack_jar()
    for system, folders in ARCHIVES.items():
        pack_archive(system, folders)


if __name__ == "__main__":
    main()
