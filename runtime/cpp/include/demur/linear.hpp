// Bilinear resizing that does not average, as Python's images/linear.py has it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "frames.hpp"

namespace demur::detail {

constexpr int kLinearBits = 11;  // of a weight, as in OpenCV

// One result along an axis: the two pixels that it reads, and their weights. Padding has none.
struct Tap {
  std::ptrdiff_t before = 0, after = 0;  // in bytes
  std::int32_t of_before = 0, of_after = 0;
};

// For `count` results from `start`, of an axis that is scaled from `size` to `scaled` pixels.
inline std::vector<Tap> taps(int size, int scaled, int start, int count, std::ptrdiff_t step) {
  std::vector<Tap> made(static_cast<std::size_t>(count));
  for (int at = std::max(start, 0); at < std::min(start + count, scaled); ++at) {
    const double place = std::max((at + 0.5) * size / scaled - 0.5, 0.0);
    const int before = static_cast<int>(place), after = std::min(before + 1, size - 1);
    const int share = static_cast<int>(std::lround((place - before) * (1 << kLinearBits)));
    made[static_cast<std::size_t>(at - start)] = {before * step, after * step,
                                                  (1 << kLinearBits) - share, share};
  }
  return made;
}

// Most of the time goes in waiting for a large frame's rows, which lie far apart.
inline void fetch_early([[maybe_unused]] const std::uint8_t* pixel) {
#ifdef __GNUC__
  __builtin_prefetch(pixel);
#endif
}

// In grey or RGB.
inline std::vector<std::uint8_t> linear(const Frame& frame, const std::vector<Tap>& columns,
                                        const std::vector<Tap>& rows, int channels) {
  const Colours colours(frame.order);
  const std::size_t pixels = rows.size() * columns.size();
  std::vector<std::uint8_t> result(pixels * static_cast<std::size_t>(channels));
  std::uint8_t* level = result.data();
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const Tap row = rows[at], next = rows[std::min(at + 1, rows.size() - 1)];
    const std::uint8_t *upper = frame.data + row.before, *lower = frame.data + row.after;
    for (const Tap column : columns) {
      fetch_early(frame.data + next.before + column.before);
      fetch_early(frame.data + next.after + column.before);
      const auto blended = [&](auto value) {
        const auto across = [&](const std::uint8_t* line) {
          return column.of_before * value(line + column.before) +
                 column.of_after * value(line + column.after);
        };
        const std::int32_t sum = row.of_before * across(upper) + row.of_after * across(lower);
        return static_cast<std::uint8_t>((sum + (1 << (2 * kLinearBits - 1))) >> (2 * kLinearBits));
      };
      if (channels == 1) {
        *level++ = blended([&](const std::uint8_t* pixel) { return colours.luma(pixel); });
        continue;
      }
      for (const int colour : {colours.red, colours.green, colours.blue})
        *level++ = blended([colour](const std::uint8_t* pixel) { return pixel[colour]; });
    }
  }
  return result;
}

}  // namespace demur::detail
