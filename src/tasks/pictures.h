#pragma once

#include "base/function_ref.h"
#include "media/resize.h"
#include "tasks/settings.h"
#include "text/loaded.h"

namespace rushlight::tasks {

/// Gives an image the size that a network takes, as its processor in transformers does.
class Sizer {
 public:
  /// Each tile is uint8 [height, width, 3].
  struct Tiles {
    io::Arrays tiles;
    /// Those of the grid, after which the whole image comes once more. Both are 0 if only that is there.
    int64_t rows = 0;
    int64_t columns = 0;
  };

  explicit Sizer(const Value& settings);

  Tiles tiles_of(const Image& image) const;

 private:
  Image cropped(const Image& image) const;
  Tiles split(const Image& image) const;
  Image stretched(const Image& image, int64_t height, int64_t width) const;
  io::Array tile_at(const Image& image, int64_t row, int64_t column) const;

  Value settings_;
  media::Filter filter_;
  int64_t height_;
  int64_t width_;
  int64_t resized_height_;
  int64_t resized_width_;
  int64_t longest_;
};

/// Puts pictures into the prompt of a language model.
class Illustrator {
 public:
  /// The encoder gives `tile_tokens` rows for a tile.
  Illustrator(const Value& settings, int64_t tile_tokens, int64_t context);

  /// The tokens have a placeholder for each of so many images.
  text::Prompt prompt_of(const Tokens& tokens, size_t count, FunctionRef<Image(size_t)> image) const;

 private:
  void add(const Image& image, text::Prompt& prompt) const;

  Sizer sizer_;
  int32_t placeholder_;
  int32_t filler_;
  int64_t tile_tokens_;
  int64_t context_;
  /// What a placeholder becomes, by the rows and the columns of the grid.
  std::map<std::pair<int64_t, int64_t>, Tokens> layouts_;
};

/// Throws unless it is a `data:` URL, since nothing in a message may reach a file or the network.
Image image_at(std::string_view url);

}  // namespace rushlight::tasks
