#!/bin/sh
# With Xcode, leaves a Swift package for Apple silicon in dist/Rushlight. Run it from the repository's root.
set -eu

headers=build/apple/headers
rm -rf "$headers" dist/Rushlight
mkdir -p "$headers/rushlight" dist/Rushlight
cp include/rushlight/c.h include/rushlight/c_*.h "$headers/rushlight"
cp bindings/swift/module.modulemap "$headers"

set --
for each in Darwin:macosx:13.3 iOS:iphoneos:16.3 iOS:iphonesimulator:16.3; do
  sdk=$(echo "$each" | cut -d: -f2)
  folder=build/apple/$sdk
  # Libraries that are installed on this Mac would not be in the archive, so they are hidden.
  cmake -S . -B "$folder" -DCMAKE_SYSTEM_NAME="${each%%:*}" -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_OSX_ARCHITECTURES=arm64 \
    -DCMAKE_OSX_SYSROOT="$sdk" -DCMAKE_OSX_DEPLOYMENT_TARGET="${each##*:}" -DCMAKE_MACOSX_BUNDLE=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_simdjson=ON -DRUSHLIGHT_TEXT=ON
  cmake --build "$folder" --parallel 4 --target rushlight_tasks
  libtool -static -o "$folder/librushlight.a" "$folder"/src/librushlight_*.a
  set -- "$@" -library "$folder/librushlight.a" -headers "$headers"
done
xcodebuild -create-xcframework "$@" -output dist/Rushlight/Rushlight.xcframework
cp bindings/swift/Package.swift LICENSE dist/Rushlight
