#pragma once

// The form in which a file keeps the weights of a float32 layer or embedding: no wider than the model or the
// precision has them. `steps/packing.h` has the layouts.

#include "ir/graph.h"

namespace rushlight::cpu {

class StoredWeights {
 public:
  /// What reads them.
  struct Reader {
    int64_t columns = kInt64Max;          ///< That share panels.
    bool takes_only_whole_words = false;  ///< Of floats.
  };

  /// `weights` are static float32, and end in the depth. The other axes count as rows.
  StoredWeights(ir::Value weights, ir::Precision precision, Reader reader);

  /// float32, float16 or bfloat16; or int32, for words of whole numbers.
  DType dtype() const { return dtype_; }
  int64_t panel() const;
  /// For a layer.
  ir::Attributes attributes() const;
  /// In panels along `axis`.
  ir::Value packed(int64_t axis) const;

  /// Where a tied layer has the rows. The file keeps equal bytes once.
  enum class Tie : uint8_t { kNone, kFloatLayer, kIntegerLayer };
  /// The rows that `index` names, in float32.
  ir::Value look_up(ir::Value index, Tie tie) const;

 private:
  bool keep_scaled(ir::Value numbers, ir::Value scale, ir::Value zero_point);
  ir::Value rows() const;
  ir::Value decode(ir::Value codes, ir::Value scales, ir::Value zero_points) const;

  DType dtype_ = DType::kFloat32;
  ir::Precision precision_;
  ir::Shape shape_;
  int64_t depth_;
  int64_t bits_ = 0;
  int64_t block_ = 0;
  // These are matrices, with all the rows.
  ir::Value codes_;
  ir::Value scales_;
  ir::Value zero_points_;
};

}  // namespace rushlight::cpu
