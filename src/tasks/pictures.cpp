#include "tasks/pictures.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/base64.h"
#include "base/letter_case.h"

namespace rushlight::tasks {
namespace {

constexpr int64_t kLongestSide = 4096;

/// The short side of an image whose long side becomes `length`. It rounds as the processors do.
int64_t short_side(const Image& image, int64_t length) {
  const double aspect = static_cast<double>(image.width()) / static_cast<double>(image.height());
  const auto size = static_cast<double>(length);
  return static_cast<int64_t>(aspect >= 1 ? size / aspect : size * aspect);
}

}  // namespace

Sizer::Sizer(const Value& settings)
    : settings_(settings),
      filter_(static_cast<media::Filter>(setting(settings, "filter", 0, 2))),
      height_(setting(settings, "height", 1, kLongestSide)),
      width_(setting(settings, "width", 1, kLongestSide)),
      resized_height_(setting(settings, "resized_height", height_, 2 * kLongestSide)),
      resized_width_(setting(settings, "resized_width", width_, 2 * kLongestSide)),
      longest_(setting(settings, "longest", 0, std::min(kLongestSide, 16 * height_))) {
  if ((longest_ > 0 || settings["keeps_aspect"].is_true()) &&
      (height_ != width_ || resized_height_ != resized_width_))
    fail(ErrorKind::kInput, "the tiles of its images are not square");
}

Image Sizer::stretched(const Image& image, int64_t height, int64_t width) const {
  return height == image.height() && width == image.width() ? image
                                                            : resized(image, {height}, {width}, filter_);
}

Image Sizer::cropped(const Image& image) const {
  const int64_t shortest = std::min(image.height(), image.width());
  const auto middle = [&](int64_t own, int64_t whole, int64_t kept) {
    if (settings_["keeps_aspect"].is_true()) whole = whole * own / shortest;
    const double first = static_cast<double>(whole - kept) / 2;
    return media::Extent{
        whole, static_cast<int64_t>(settings_["rounds_crop"].is_true() ? std::nearbyint(first) : first),
        kept};
  };
  return resized(image, middle(image.height(), resized_height_, height_),
                 middle(image.width(), resized_width_, width_), filter_);
}

io::Array Sizer::tile_at(const Image& image, int64_t row, int64_t column) const {
  io::Array tile = io::new_array("", DType::kUint8, std::array<int64_t, 3>{height_, width_, 3});
  for (int64_t y = 0; y < height_; ++y)
    std::copy_n(&image.pixels()[3 * ((row * height_ + y) * image.width() + column * width_)], 3 * width_,
                tile.tensor.as<uint8_t>() + 3 * y * width_);
  return tile;
}

Sizer::Tiles Sizer::split(const Image& image) const {
  const auto with_sides = [&](const Image& from, int64_t length, int64_t other) {
    other = std::max<int64_t>(other, 1);
    return from.width() >= from.height() ? stretched(from, other, length) : stretched(from, length, other);
  };
  Image whole = with_sides(image, longest_, round_up(short_side(image, longest_), 2));
  Tiles all;
  if (const int64_t length = round_up(longest_, width_); settings_["splits"].is_true() && length > width_) {
    whole = with_sides(whole, length, round_up(std::max<int64_t>(short_side(whole, length), 1), width_));
    all.rows = whole.height() / height_;
    all.columns = whole.width() / width_;
  }
  for (int64_t i = 0; i < all.rows * all.columns; ++i)
    all.tiles.push_back(tile_at(whole, i / all.columns, i % all.columns));
  all.tiles.push_back(tile_at(stretched(whole, height_, width_), 0, 0));
  return all;
}

Sizer::Tiles Sizer::tiles_of(const Image& image) const {
  return longest_ > 0 ? split(image) : Tiles{{tile_at(cropped(image), 0, 0)}};
}

Illustrator::Illustrator(const Value& settings, int64_t tile_tokens, int64_t context)
    : sizer_(settings),
      placeholder_(token_in(settings["placeholder"])),
      filler_(token_in(settings["filler"])),
      tile_tokens_(tile_tokens),
      context_(context) {
  for (const Value& layout : settings["layouts"].list("layouts")) {
    const std::pair grid(setting(layout, "rows", 0, kLongestSide),
                         setting(layout, "columns", 0, kLongestSide));
    const Tokens& tokens = layouts_[grid] = tokens_in(layout["tokens"]);
    if (tile_tokens > context ||
        std::ranges::count(tokens, filler_) != (grid.first * grid.second + 1) * tile_tokens)
      fail(ErrorKind::kInput, "a layout has no token for each row of its tiles");
  }
}

void Illustrator::add(const Image& image, text::Prompt& prompt) const {
  const Sizer::Tiles all = sizer_.tiles_of(image);
  const auto layout = layouts_.find({all.rows, all.columns});
  if (layout == layouts_.end()) malformed("its task has no tokens for {} by {} tiles", all.columns, all.rows);
  for (int64_t filled = 0; const int32_t token : layout->second) {
    if (token == filler_ && filled++ % tile_tokens_ == 0)
      prompt.sources.push_back({std::ssize(prompt.tokens), all.tiles[(filled - 1) / tile_tokens_]});
    prompt.tokens.push_back(token);
  }
}

text::Prompt Illustrator::prompt_of(const Tokens& tokens, size_t count,
                                    FunctionRef<Image(size_t)> image) const {
  if (const size_t places = std::ranges::count(tokens, placeholder_); places != count)
    fail(ErrorKind::kInput, "there are {} images, and the messages have places for {}", count, places);
  text::Prompt prompt;
  for (size_t done = 0; const int32_t token : tokens) {
    if (token != placeholder_) {
      prompt.tokens.push_back(token);
    } else if (std::ssize(prompt.tokens) < context_) {
      add(image(done++), prompt);
    } else {
      // It will be refused as too long, or a chat will drop turns, so the rest need not be decoded.
      prompt.tokens.push_back(filler_);
    }
  }
  return prompt;
}

Image image_at(std::string_view url) {
  const size_t comma = url.find(',');
  const std::string head = lower_case(url.substr(0, std::min<size_t>(comma, 256)));
  if (comma == std::string_view::npos || !head.starts_with("data:") || !head.ends_with(";base64"))
    fail(ErrorKind::kInput,
         "a picture must be given inline, as data:image/png;base64,...; no address is fetched and no path is "
         "opened");
  return Image::decode(from_base64(url.substr(comma + 1), "a picture's data"));
}

}  // namespace rushlight::tasks
