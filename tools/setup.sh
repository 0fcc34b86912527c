#!/bin/sh
# Installs on Debian 12 what building and testing need, or with the argument `demo` only what that needs.
# With `build`, it leaves out the Python packages too.
# Run it from the repository's root.
set -eu

packages="ca-certificates ccache cmake flatbuffers-compiler g++ libboost1.81-dev libcli11-dev
  libflatbuffers-dev libfmt-dev libmpg123-dev libonig-dev libprotozero-dev libsimdjson-dev libsndfile1-dev libsoxr-dev libspng-dev
  libturbojpeg0-dev libutf8proc-dev libvulkan-dev ninja-build pkg-config python3-dev python3-venv spirv-headers zlib1g-dev"
python_packages="--group demo"
if [ -z "${1-}" ]; then
  packages="$packages chromium chromium-driver clang clang-22 clang-format clang-tidy-22 dataset-fashion-mnist
    default-jdk-headless espeak-ng fonts-dejavu-core g++-aarch64-linux-gnu gcc-arm-none-eabi git glslc graphviz libclang-rt-22-dev
    libgmock-dev libgtest-dev libnewlib-arm-none-eabi libsimde-dev libstdc++-arm-none-eabi-dev llvm-19
    mesa-vulkan-drivers openssh-client openssh-server qemu-system-arm qemu-user spirv-tools time
    vulkan-validationlayers wine wine64"
  python_packages="--group dev --compile-bytecode"
fi

missing=""
for package in $packages; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing="$missing $package"
done
if [ -n "$missing" ]; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  # Clang 22 comes with Debian's security updates, which only the barest systems leave out.
  if [ -z "${1-}" ] && ! apt-cache show clang-22 >/dev/null 2>&1; then
    echo "deb http://deb.debian.org/debian-security bookworm-security main" |
      $as_root tee /etc/apt/sources.list.d/bookworm-security.list
    $as_root apt-get update -qq
  fi
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

[ "${1-}" != build ] || exit 0
/usr/bin/python3 -m venv .venv
.venv/bin/pip install --quiet uv
UV_SYSTEM_CERTS=1 .venv/bin/uv pip install --quiet --python .venv/bin/python $python_packages

# The environment sees the package and the command where the build leaves them.
echo "$PWD/python" > "$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/rushlight.pth"
ln -sf "$PWD/build/develop/bin/rushlight" "$PWD/build/develop/bin/rushlight-qnn" .venv/bin/
