// swift-tools-version: 5.9
// Swift imports the C interface as it is. `make_xcframework.sh` leaves the XCFramework beside a copy of this file.

import PackageDescription

let package = Package(
  name: "Rushlight",
  platforms: [.macOS("13.3"), .iOS("16.3")],
  products: [.library(name: "Rushlight", targets: ["Rushlight"])],
  targets: [.binaryTarget(name: "Rushlight", path: "Rushlight.xcframework")]
)
