#include <numbers>

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

using Length = std::optional<Size>;

Value transform(Value x, const Ints& axes, bool inverse) {
  for (const int64_t axis : axes) x = fft(x, axis, inverse);
  return x;
}

/// A real signal's spectrum is symmetric, so only the first half is kept of the last axis.
Value half_spectrum(Value x, const Ints& axes) {
  return transform(slice(fft(x, axes[-1], false), axes[-1], 0, floor_div(x.size(axes[-1]), 2) + 1),
                   axes.before(-1), false);
}

Value real_signal(Value half, const Ints& axes, const Size& length) {
  const int64_t axis = axes[-1];
  half =
      transform(fit(convert(half, DType::kComplex64), axis, floor_div(length, 2) + 1), axes.before(-1), true);
  const Value mirrored = conjugate(flip(slice(half, axis, 1, length - half.size(axis)), axis));
  return real_part(fft(concat({half, mirrored}, axis), axis, true));
}

/// `strength` is PyTorch's number: 0 leaves `x` alone, 1 divides by the root of `count`, and 2 by `count`.
Value normalized(Value x, int64_t strength, const Size& count) {
  return strength == 0 ? x : x / (strength == 1 ? sqrt(Value(count)) : count);
}

/// All of `torch.fft`'s transforms. The Hermitian ones are the real ones, conjugated and with roles swapped.
Value any_transform(Value x, const Shape& given, Ints axes, std::string_view scaling, const Call& call) {
  if (x.dtype() == DType::kFloat64) unsupported("there is no Fourier transform for float64");
  const std::string_view name = call.name.substr(call.name.find('_') + 1);
  const bool inverse = name.starts_with('i');
  const char form = name[inverse ? 1 : 0];
  const bool to_real = form != 'f' && inverse == (form == 'r');
  if (axes.empty() && name.ends_with('n')) axes = range(given.empty() ? -x.rank() : -given.size(), 0);
  if (axes.empty() && !name.ends_with('n')) axes = range(name.ends_with('2') ? -2 : -1, 0);
  Shape lengths = x.shape().take(axes);
  if (to_real) lengths[-1] = 2 * (lengths[-1] - 1);
  for (int64_t i = 0; i < axes.size(); ++i) {
    if (!given.empty() && given[i] != -1) lengths[i] = given[i];
    if (!to_real || i + 1 < axes.size()) x = fit(x, axes[i], lengths[i]);
  }
  const auto mirror = [&](Value z) { return form == 'h' ? conjugate(z) : z; };
  if (form == 'f') {
    x = transform(x, axes, inverse);
  } else {
    x = to_real ? real_signal(mirror(x), axes, lengths[-1]) : mirror(half_spectrum(x, axes));
  }
  const int64_t strength = inverse != (scaling == "forward") ? 2 : 0;
  return normalized(x, scaling == "ortho" ? 1 : strength, product(lengths));
}

/// The window in the middle of a frame.
Value frame_window(Value window, const Size& frame, const Length& length) {
  if (!window) window = full({length.value_or(frame)}, 1, DType::kFloat32);
  const Size before = floor_div(frame - window.size(0), 2);
  return pad(window, {before}, {frame - window.size(0) - before}, 0);
}

Value stft(Value x, const Size& frame, const Length& hop, const Length& length, Value window, bool center,
           std::string_view mode, bool scale, std::optional<bool> one_sided, bool align_to_window,
           const Call& call) {
  if (align_to_window) unsupported("align_to_window is not supported");
  const Shape margin = Shape(x.rank(), 0).with(-1, center ? floor_div(frame, 2) : 0);
  x = mode == "constant" ? pad(x, margin, margin, 0) : pad_from_edges(x, {margin[-1], margin[-1]}, mode);
  const Value frames =
      windows(x, -1, frame, hop.value_or(floor_div(frame, 4))) * frame_window(window, frame, length);
  const Value spectra =
      one_sided.value_or(!is_complex(frames)) ? half_spectrum(frames, {-1}) : fft(frames, -1, false);
  return bitcast(transpose(normalized(spectra, scale ? 1 : 0, frame)), call.dtype);
}

Value istft(Value spectra, const Size& frame, const Length& given_hop, const Length& window_length,
            Value window, bool center, bool scale, const Length& length, bool keep_complex) {
  const Size hop = given_hop.value_or(floor_div(frame, 4));
  const Size& count = spectra.size(-1);
  const Size whole = frame + hop * (count - 1);
  window = frame_window(window, frame, window_length);
  spectra = transpose(spectra);
  const Value frames = normalized(keep_complex ? fft(spectra, -1, true) : real_signal(spectra, {-1}, frame),
                                  scale ? 1 : 2, frame);
  const Value places = unsqueeze(iota(count, 0, hop), 1) + iota(frame);
  const auto overlapped = [&](Value x) {
    return put(full(x.shape().before(-2) + Shape{whole}, 0, x.dtype()), -1, places, x, "add");
  };
  const Value signal = overlapped(frames * window) / overlapped(window * window);
  const Size start = center ? floor_div(frame, 2) : 0;
  return fit(slice(signal, -1, start, whole - start), -1, length.value_or(whole - 2 * start));
}

/// From -1 to 1.
Value places_in_window(const Size& length, bool is_periodic) {
  const Size span = (length - !is_periodic) * less(1, length);
  return convert(iota(length, -span, 2), DType::kFloat64) / max(span, 1);
}

}  // namespace

void define_spectra(Table& t) {
  t.math(
      "fft_fft|fft_fft2|fft_fftn|fft_ifft|fft_ifft2|fft_ifftn|fft_rfft|fft_rfft2|fft_rfftn|"
      "fft_irfft|fft_irfft2|fft_irfftn|fft_hfft|fft_hfft2|fft_hfftn|fft_ihfft|fft_ihfft2|fft_ihfftn"
      "(self, n|s=None, dim=None, norm=None)",
      any_transform);
  t.math("_fft_c2c|_fft_r2c(self, dim, normalization, forward=True, onesided=False)",
         [](Value x, const Ints& axes, int64_t strength, bool forward, bool one_sided) {
           return normalized(one_sided ? half_spectrum(x, axes) : transform(x, axes, !forward), strength,
                             product(x.shape().take(axes)));
         });
  t.math("_fft_c2r(self, dim, normalization, last_dim_size)",
         [](Value x, const Ints& axes, int64_t strength, const Size& length) {
           const Value signal = real_signal(x, axes, length);
           return normalized(signal, strength, product(signal.shape().take(axes)));
         });
  t.math(
      "stft(self, n_fft, hop_length=None, win_length=None, window=None, center=False, pad_mode='reflect', "
      "normalized=False, onesided=None, align_to_window=None; return_complex)",
      stft);
  t.math(
      "istft(self, n_fft, hop_length=None, win_length=None, window=None, center=True, normalized=False, "
      "length=None, return_complex=False; onesided)",
      istft);
  t.exact("hann_window|hamming_window(window_length, periodic=True, alpha=0.54, beta=0.46)",
          [](const Size& length, bool periodic, double alpha, double beta, const Call& call) {
            if (call.name == "hann_window") alpha = beta = 0.5;
            return where(equal(length, 1), 1,
                         alpha + beta * unary("cos", places_in_window(length, periodic) * std::numbers::pi));
          });
  t.exact("blackman_window(window_length, periodic=True)", [](const Size& length, bool periodic) {
    const Value angle = places_in_window(length, periodic) * std::numbers::pi;
    return 0.42 + 0.5 * unary("cos", angle) + 0.08 * unary("cos", 2 * angle);
  });
  t.exact("bartlett_window(window_length, periodic=True)",
          [](const Size& length, bool periodic) { return 1 - abs(places_in_window(length, periodic)); });
  t.exact("kaiser_window(window_length, periodic=True, beta=12.)",
          [](const Size& length, bool periodic, Value beta) {
            const Value peak = convert(abs(beta), DType::kFloat64);
            const Value x = peak * sqrt(1 - pow(places_in_window(length, periodic), 2));
            return unary("i0e", x) / unary("i0e", peak) * exp(x - peak);
          });
}

}  // namespace rushlight::import::aten
