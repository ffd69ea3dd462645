// The kept part of a frame, averaged in blocks if it is large, as Python's images/staged.py has it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "frames.hpp"
#include "resampling.hpp"

namespace demur::detail {

// What happens along one axis.
struct Stage {
  int first, end;  // the source pixels that are read
  int block;
  Span kept;    // in blocks from `first`
  int count;    // the pixels that it becomes
  int padding;  // before those
  int from, to;  // the same edges, in the nearest whole pixels of the source

  // For `wanted` pixels from `start`, of an axis that is scaled from `size` to `scaled`.
  Stage(int size, int scaled, int start, int wanted) {
    constexpr double kLeftToTheFilter = 1.5, kFewestBlocks = 340, kWidestFilter = 3;
    constexpr int kLargestBlock = 16;
    const int begin = std::max(start, 0), stop = std::min(start + wanted, scaled);
    const double whole = size, step = whole / scaled, reach = kWidestFilter * std::max(step, 1.0);
    const double low = begin * whole / scaled, high = stop * whole / scaled;
    const double blocks = std::max(kLeftToTheFilter * scaled, kFewestBlocks);
    block = std::clamp(static_cast<int>(whole / blocks), 1, kLargestBlock);
    first = std::max(static_cast<int>(std::floor((low - reach) / block)), 0) * block;
    end = std::min(static_cast<int>(std::ceil((high + reach) / block)) * block, size);
    kept.size = (end - first + block - 1) / block;
    kept.low = static_cast<float>((low - first) / block);
    kept.high = static_cast<float>((high - first) / block);
    count = stop - begin;
    padding = begin - start;
    const auto nearest = [&](std::int64_t edge) {
      return static_cast<int>((2 * edge * size + scaled) / (2 * std::int64_t{scaled}));
    };
    from = nearest(begin);
    to = nearest(stop);
  }
};

// Each block's mean, in grey or RGB, rounded. A short block repeats its last row or column.
inline std::vector<std::uint8_t> in_blocks(const Frame& frame, const Stage& across,
                                           const Stage& down, int channels) {
  const Colours colours(frame.order);
  const int read = across.end - across.first, bytes = frame.pixel_bytes();
  const int step = channels == 1 ? 1 : bytes, area = across.block * down.block;
  const int places[] = {channels == 1 ? 0 : colours.red, colours.green, colours.blue};
  std::vector<std::uint8_t> means(static_cast<std::size_t>(across.kept.size) *
                                  static_cast<std::size_t>(down.kept.size * channels));
  std::vector<std::uint16_t> column_sums(static_cast<std::size_t>(read * step));
  std::uint16_t* const sums = column_sums.data();
  std::uint8_t* mean = means.data();
  for (int top = down.first; top < down.end; top += down.block) {
    std::fill(column_sums.begin(), column_sums.end(), 0);
    for (int y = top; y < top + down.block; ++y) {
      const std::uint8_t* row =
          frame.data + std::min(y, down.end - 1) * frame.row_bytes() + across.first * bytes;
      if (channels == 1) {
        for (int x = 0; x < read; ++x)
          sums[x] += static_cast<std::uint16_t>(colours.luma(row + x * bytes));
      } else {
        for (int x = 0; x < read * bytes; ++x) sums[x] += row[x];
      }
    }
    for (int left = 0; left < read; left += across.block) {
      for (int channel = 0; channel < channels; ++channel) {
        int sum = area / 2;
        for (int x = left; x < left + across.block; ++x) {
          sum += sums[std::min(x, read - 1) * step + places[channel]];
        }
        *mean++ = static_cast<std::uint8_t>(sum / area);
      }
    }
  }
  return means;
}

}  // namespace demur::detail
