#include <spng.h>
#include <turbojpeg.h>

#include <algorithm>

#include "base/throw.h"
#include "media/codecs.h"

namespace rushlight::media {
namespace {

/// Whether TurboJPEG has read the whole picture in spite of this message. Its error code does not tell, since
/// that stays at a warning if an error follows.
bool is_only_a_warning(std::string_view message) {
  constexpr std::string_view kStarts[] = {"Corrupt JPEG data", "Inconsistent progression",
                                          "Invalid SOS parameters", "Unknown Adobe", "Warning"};
  return std::ranges::any_of(kStarts, [&](std::string_view start) { return message.starts_with(start); }) &&
         message.find("premature end") == std::string_view::npos;
}

}  // namespace

Image decode_jpeg(std::string_view file) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  // Browsers show a file with stray bytes between its parts, of which the library only warns. It
  // tells only its first warning, so the last scan is also seen to end.
  const bool has_end = file.find("\xff\xd9", file.rfind("\xff\xda")) != std::string_view::npos;
  const auto check = [&](int result) {
    const std::string_view why = result == 0 ? "" : tjGetErrorStr2(decoder.get());
    if (result != 0 && !(is_only_a_warning(why) && has_end))
      fail(ErrorKind::kInput, "the JPEG is damaged or cut off: {}", why);
  };
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  int width = 0;
  int height = 0;
  int sampling = 0;
  int colours = 0;
  // It also fails for a subsampling that it has no name for, such as 4:4:1, but decodes that all the same.
  const int header =
      tjDecompressHeader3(decoder.get(), bytes, file.size(), &width, &height, &sampling, &colours);
  if (width < 1) check(header);
  check_image_size(height, width);
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  const int64_t channels = has_inks ? 4 : 3;
  std::vector<uint8_t> pixels(channels * height * width);
  check(tjDecompress2(decoder.get(), bytes, file.size(), pixels.data(), width, 0, height,
                      has_inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  // Inks are stored inverted, so each is a colour that the black one dims.
  for (size_t i = 0; has_inks && i < pixels.size(); i += 4) {
    for (size_t k = 0; k < 3; ++k) pixels[i + k] = (pixels[i + k] * pixels[i + 3] + 127) / 255;
    pixels[i + 3] = 255;
  }
  return {std::move(pixels), height, width, channels};
}

Image decode_png(std::string_view file) {
  constexpr size_t kMostChunkBytes = 64 << 20;
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> decoder(spng_ctx_new(0), spng_ctx_free);
  const auto check = [](int error) {
    if (error != 0) fail(ErrorKind::kInput, "the PNG is damaged or cut off: {}", spng_strerror(error));
  };
  spng_ihdr header{};
  check(spng_set_chunk_limits(decoder.get(), kMostChunkBytes, kMostChunkBytes));
  check(spng_set_png_buffer(decoder.get(), file.data(), file.size()));
  check(spng_get_ihdr(decoder.get(), &header));
  check_image_size(header.height, header.width);
  std::vector<uint8_t> pixels(size_t{4} * header.height * header.width);
  check(spng_decode_image(decoder.get(), pixels.data(), pixels.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  return {std::move(pixels), header.height, header.width, 4};
}

}  // namespace rushlight::media
