// Shrink a large frame in one step, as Python's images/direct.py does: rows first, then columns.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "frames.hpp"
#include "resampling.hpp"
#include "staged.hpp"

namespace demur::detail {

// Unlike Pillow's, these windows all have one length. They count from `stage.from`.
inline std::vector<Window> direct_windows(const std::string& method, const Stage& stage,
                                          int wanted) {
  const Filter filter = filter_named(method);
  const int size = stage.to - stage.from;
  const float step = static_cast<float>(size) / static_cast<float>(stage.count);
  const float length = std::round(static_cast<float>(2 * filter.reach) * step);
  std::vector<Window> made(static_cast<std::size_t>(wanted));
  for (int at = 0; at < stage.count; ++at) {
    const float centre = (static_cast<float>(at) + 0.5f) * step;
    const int first = std::max(static_cast<int>(std::floor(centre - length / 2)), 0);
    const int end = std::min({static_cast<int>(std::ceil(centre + length / 2)),
                              first + static_cast<int>(length), size});
    made[static_cast<std::size_t>(at + stage.padding)] = window(filter, first, end, centre, step);
  }
  return made;
}

// One row of `part`, from its window of rows. With 16-bit weights, compilers vectorise the loop.
inline std::vector<std::uint8_t> blended(const Frame& part, const Window& rows) {
  constexpr int kDropped = kFractionBits - 15;
  const std::size_t length = static_cast<std::size_t>(part.width * part.pixel_bytes());
  std::vector<std::int32_t> sums(length, 1 << 14);
  const std::uint8_t* row = part.data + rows.first * part.row_bytes();
  for (const std::int32_t fine : rows.weights) {
    const auto weight = static_cast<std::int16_t>((fine + (1 << (kDropped - 1))) >> kDropped);
    std::int32_t* const sum = sums.data();
    for (std::size_t x = 0; x < length; ++x) sum[x] += weight * static_cast<std::int16_t>(row[x]);
    row += part.row_bytes();
  }
  std::vector<std::uint8_t> levels(length);
  std::transform(sums.begin(), sums.end(), levels.begin(), [](std::int32_t sum) {
    return static_cast<std::uint8_t>(std::clamp(sum >> 15, 0, 255));
  });
  return levels;
}

inline std::vector<std::uint8_t> in_grey(const Frame& part) {
  const Colours colours(part.order);
  std::vector<std::uint8_t> grey;
  for (int y = 0; y < part.height; ++y) {
    for (int x = 0; x < part.width; ++x) {
      const std::uint8_t* pixel = part.data + y * part.row_bytes() + x * part.pixel_bytes();
      grey.push_back(static_cast<std::uint8_t>(colours.luma(pixel)));
    }
  }
  return grey;
}

}  // namespace demur::detail
