#include "base/throw.h"
#include "media/codecs.h"

namespace rushlight {
namespace {

[[noreturn]] void refuse(std::string_view job, std::string_view advice) {
  unsupported("this build cannot {}; give it {}, or build with the libraries that docs/tasks.md names", job,
              advice);
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param)
Audio Audio::open(const std::filesystem::path& /*path*/) { return decode({}); }
Audio Audio::decode(Bytes /*file*/) { refuse("read files of sound", "samples"); }
Audio media::resampled(Audio /*audio*/, int64_t rate) {
  refuse("resample", fmt::format("{} samples per second", rate));
}
// NOLINTEND(performance-unnecessary-value-param)
Image media::decode_jpeg(std::string_view /*file*/) { refuse("read JPEG", "pixels"); }
Image media::decode_png(std::string_view /*file*/) { refuse("read PNG", "pixels"); }

}  // namespace rushlight
