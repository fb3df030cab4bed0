#include "engines/cpu/products/byte_rounding.h"

#include <algorithm>
#include <cmath>

#include "engines/cpu/products/part.h"

namespace treadle::cpu {

ByteScale ByteRounding::measure(const float* x, int64_t count, const Threads& threads) const {
  constexpr int64_t most_pieces = 64;
  constexpr float steps = 255;
  const int64_t pieces = std::clamp<int64_t>(count / least_piece_floats, 1, most_pieces);
  std::array<ValueRange, most_pieces> ranges;
  threads.run(pieces, [&](int64_t piece, int /*thread*/) {
    const Part part = Part::of(count, pieces, piece);
    ranges[piece] = find_range(x + part.begin, part.size());
  });
  ValueRange whole;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    whole = {std::min(whole.lowest, ranges[piece].lowest), std::max(whole.highest, ranges[piece].highest)};
  }
  const float scale = whole.highest == whole.lowest ? 1 : (whole.highest - whole.lowest) / steps;
  return {scale, static_cast<uint8_t>(std::nearbyint(std::min(steps, std::max(0.0F, -whole.lowest / scale))))};
}

}  // namespace treadle::cpu
