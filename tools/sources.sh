#!/bin/sh
# Unpacks Debian's sources of the runtime's libraries into build/sources, for the builds for other systems.
set -eu

mkdir -p build/sources/apt/lists/partial
cd build/sources/apt
echo "deb-src http://deb.debian.org/debian bookworm main" > list
apt() { apt-get -qq -o Dir::Etc::SourceList="$PWD/list" -o Dir::Etc::SourceParts=none -o Dir::State::Lists="$PWD/lists" \
  -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)" "$@"; }
apt update
for pair in flatbuffers:flatbuffers fmt:fmtlib oniguruma:libonig simdjson:simdjson utf8proc:utf8proc zlib:zlib; do
  apt source --download-only "${pair#*:}" > /dev/null
  mkdir -p "../${pair%:*}"
  tar xf "${pair#*:}"_*.orig.tar.*z* --strip-components 1 -C "../${pair%:*}"
done
