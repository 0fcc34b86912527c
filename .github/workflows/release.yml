name: release

# Each job leaves its packages as an artifact. Nothing is published.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux-wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: tools/setup.sh build
      - uses: astral-sh/setup-uv@v5
      - run: |
          for python in 3.10 3.11 3.12 3.13; do uv build --wheel --python "$python" --out-dir build/wheel; done
          uvx --with patchelf auditwheel repair --wheel-dir dist build/wheel/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist

  # Libraries with code are fetched and linked in. Those that are only headers come from conda-forge.
  wheel:
    strategy:
      matrix:
        runner: [macos-15, windows-2022]
        python: ["3.10", "3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash -el {0}
    env:
      CC: clang
      CXX: clang++
      CMAKE_GENERATOR: Ninja
      MACOSX_DEPLOYMENT_TARGET: "13.3"
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: headers
          create-args: cli11 libboost-headers libvulkan-headers ninja protozero spirv-headers
      - uses: astral-sh/setup-uv@v5
      - run: |
          hidden=$(printf -- '-DCMAKE_DISABLE_FIND_PACKAGE_%s=ON ' fmt PkgConfig simdjson ZLIB)
          CMAKE_ARGS=$hidden CMAKE_INCLUDE_PATH="$CONDA_PREFIX/Library/include" CMAKE_PREFIX_PATH=$CONDA_PREFIX \
            uv build --wheel --python "${{ matrix.python }}"
          uv run --no-project --python "${{ matrix.python }}" --with dist/*.whl rushlight run --help
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist

  aar:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: 17
      - uses: gradle/actions/setup-gradle@v4
        with:
          gradle-version: "8.11.1"
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq libvulkan-dev spirv-headers
      - run: gradle --project-dir bindings/android :rushlight:assembleRelease :example:assembleDebug
      - uses: actions/upload-artifact@v4
        with:
          name: aar
          path: bindings/android/rushlight/build/outputs/aar

  xcframework:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: bindings/swift/make_xcframework.sh
      - uses: actions/upload-artifact@v4
        with:
          name: swift-package
          path: dist

  ports:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends bzip2 ca-certificates git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make ports
      - uses: actions/upload-artifact@v4
        with:
          name: ports
          path: dist
