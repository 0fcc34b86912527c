#include "io/archives/zip.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace rushlight::io {
namespace {

TEST(Zip, MoreEntriesThanSixteenBitsCountGetZip64sEnd) {
  for (const size_t count : {0, 2, 70'000}) {
    std::vector<ZipEntry> entries(count);
    for (size_t i = 0; i < count; ++i)
      entries[i] = {std::to_string(i), Bytes::holding(std::string(i % 3, 'x'))};
    const Bytes archive = Bytes::holding(write_zip(entries));
    EXPECT_EQ(archive.text().find("PK\6\6") != std::string_view::npos, count > UINT16_MAX);
    verify_zip(archive, [](const Bytes&) {});
    EXPECT_TRUE(std::ranges::equal(read_zip(archive), entries, [](const ZipEntry& a, const ZipEntry& b) {
      return a.name == b.name && a.content.text() == b.content.text();
    }));
  }
}

}  // namespace
}  // namespace rushlight::io
