// The bytes that the graph takes of a frame: the same as Python's `prepare` gives.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "direct.hpp"
#include "frames.hpp"
#include "linear.hpp"
#include "resampling.hpp"
#include "staged.hpp"
#include "verdict.hpp"

namespace demur::detail {

class Preparation {
 public:
  int height = 0, width = 0, channels = 0;

  Preparation() = default;

  explicit Preparation(const nlohmann::json& card)
      : height(card.at("height")),
        width(card.at("width")),
        channels(card.at("channels")),
        resize_(card.at("resize")),
        method_(card.at("interpolation")),
        cover_{height, width},
        rounds_margin_(card.at("centring") == "round"),
        rounds_side_(card.value("long_side", "floor") == "round"),
        staged_(card.value("staged", false) && method_ != "nearest" && method_ != "box"),
        direct_(card.value("direct", false) && method_ != "hamming") {
    if (!card.at("cover").is_null()) card.at("cover").get_to(cover_);
  }

  std::vector<std::uint8_t> operator()(const Frame& frame) const {
    if (frame.empty()) throw Error("The frame has no pixels. Check its width and height.");
    frame.check();
    const auto [scaled_height, scaled_width] = scaled_size(frame);
    const int top = margin(scaled_height, height), left = margin(scaled_width, width);
    // These are the rows of Python's table in images/preparing.py, in its order.
    if (method_ == "linear") {
      return linear(frame, taps(frame.width, scaled_width, left, width, frame.pixel_bytes()),
                    taps(frame.height, scaled_height, top, height, frame.row_bytes()), channels);
    }
    if (!staged_) {
      return resampled(frame, windows(method_, Span(frame.width), scaled_width, left, width),
                       windows(method_, Span(frame.height), scaled_height, top, height));
    }
    const Stage across(frame.width, scaled_width, left, width);
    const Stage down(frame.height, scaled_height, top, height);
    if (direct_ && std::min(across.block, down.block) > 1) return shrunk(frame, across, down);
    const std::vector<std::uint8_t> blocks = in_blocks(frame, across, down, channels);
    return resampled(
        {blocks.data(), across.kept.size, down.kept.size, channels == 1 ? Order::Grey : Order::RGB},
        windows(method_, across.kept, across.count, -across.padding, width),
        windows(method_, down.kept, down.count, -down.padding, height));
  }

 private:
  static constexpr double kMostPixels = 80e6;

  std::vector<std::uint8_t> shrunk(const Frame& frame, const Stage& across,
                                   const Stage& down) const {
    Frame part = frame.crop({1.0 * across.from, 1.0 * down.from, 1.0 * across.to, 1.0 * down.to});
    std::vector<std::uint8_t> grey, result;
    if (channels == 1 && part.order != Order::Grey) {
      grey = in_grey(part);
      part = {grey.data(), part.width, part.height, Order::Grey};
    }
    const std::vector<Window> columns = direct_windows(method_, across, width);
    for (const Window& rows : direct_windows(method_, down, height)) {
      const std::vector<std::uint8_t> row = blended(part, rows);
      narrow({row.data(), part.width, 1, part.order}, 0, columns, result);
    }
    return result;
  }

  std::vector<std::uint8_t> resampled(const Frame& frame, const std::vector<Window>& columns,
                                      const std::vector<Window>& rows) const {
    int first = frame.height, end = 0;
    for (const Window& row : rows) {
      if (row.weights.empty()) continue;
      first = std::min(first, row.first);
      end = std::max(end, row.first + static_cast<int>(row.weights.size()));
    }
    const std::size_t length = static_cast<std::size_t>(width) * static_cast<std::size_t>(channels);
    std::vector<std::uint8_t> narrowed, result;
    for (int y = first; y < end; ++y) narrow(frame, y, columns, narrowed);
    for (const Window& row : rows) {
      std::vector<std::int32_t> sums(length);
      std::size_t at = static_cast<std::size_t>(row.first - first) * length;
      for (const std::int32_t weight : row.weights) {
        for (std::size_t x = 0; x < length; ++x) sums[x] += weight * narrowed[at + x];
        at += length;
      }
      for (const std::int32_t sum : sums) result.push_back(to_level(sum));
    }
    return result;
  }

  std::array<int, 2> scaled_size(const Frame& frame) const {
    if (frame.height == height && frame.width == width) return {height, width};
    const double down = frame.height, across = frame.width;
    double scaled_height = cover_[0], scaled_width = cover_[1];
    const auto whole = [&](double side) {
      return std::max(rounds_side_ ? std::nearbyint(side) : std::floor(side), 1.0);
    };
    if (resize_ != "stretch") {
      if ((across * cover_[0] >= down * cover_[1]) == (resize_ == "crop")) {
        scaled_width = whole(cover_[0] * across / down);
      } else {
        scaled_height = whole(cover_[1] * down / across);
      }
    }
    if (std::max(down * across, scaled_height * scaled_width) > kMostPixels) {
      throw Error("The image would take over 80 million pixels. Crop it or scale it down.");
    }
    return {static_cast<int>(scaled_height), static_cast<int>(scaled_width)};
  }

  int margin(int scaled, int size) const {
    const double half = (scaled - size) / 2.0;
    const bool rounds = rounds_margin_ && (half > 0 || resize_ == "pad");
    return static_cast<int>(rounds ? std::nearbyint(half) : half);
  }

  // Appends one row, resized across, in the guard's channels.
  void narrow(const Frame& frame, int y, const std::vector<Window>& columns,
              std::vector<std::uint8_t>& out) const {
    const int step = frame.pixel_bytes();
    const Colours colours(frame.order);
    for (const Window& column : columns) {
      const std::uint8_t* pixel = frame.data + y * frame.row_bytes() + column.first * step;
      std::array<std::int32_t, 3> sums{};
      for (const std::int32_t weight : column.weights) {
        if (channels == 1) {
          sums[0] += weight * colours.luma(pixel);
        } else {
          sums[0] += weight * pixel[colours.red];
          sums[1] += weight * pixel[colours.green];
          sums[2] += weight * pixel[colours.blue];
        }
        pixel += step;
      }
      for (int at = 0; at < channels; ++at)
        out.push_back(to_level(sums[static_cast<std::size_t>(at)]));
    }
  }

  std::string resize_, method_;
  std::array<int, 2> cover_{};
  bool rounds_margin_ = true, rounds_side_ = false, staged_ = false, direct_ = false;
};

}  // namespace demur::detail
