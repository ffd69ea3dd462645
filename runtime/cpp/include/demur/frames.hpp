// Camera frames, and the bytes that the graph takes of one: the same as Python's `prepare` gives.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "resampling.hpp"
#include "verdict.hpp"

namespace demur {

// The fourth byte of RGBX and BGRX is not read.
enum class Order { Grey, RGB, BGR, RGBX, BGRX };

struct Box {
  double left, top, right, bottom;  // in pixels
};

// A view of pixels that the caller owns.
struct Frame {
  const std::uint8_t* data;
  int width, height;
  Order order = Order::RGB;
  std::ptrdiff_t stride = 0;  // bytes from one row to the next; 0: no padding

  int pixel_bytes() const { return order == Order::Grey ? 1 : order <= Order::BGR ? 3 : 4; }

  std::ptrdiff_t row_bytes() const {
    return stride ? stride : static_cast<std::ptrdiff_t>(width) * pixel_bytes();
  }

  // Edges are rounded to whole pixels and clipped to the frame.
  Frame crop(const Box& box) const {
    const Frame empty{data, 0, 0, order, stride};
    for (const double value : {box.left, box.top, box.right, box.bottom}) {
      if (std::isnan(value)) return empty;
    }
    const auto edge = [](double value, int size) {
      return static_cast<int>(std::nearbyint(std::clamp<double>(value, 0, std::max(size, 0))));
    };
    const int left = edge(box.left, width), top = edge(box.top, height);
    const int across = edge(box.right, width) - left, down = edge(box.bottom, height) - top;
    if (across <= 0 || down <= 0) return empty;
    return {data + top * row_bytes() + left * pixel_bytes(), across, down, order, row_bytes()};
  }
};

namespace detail {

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
        rounds_side_(card.value("long_side", "floor") == "round") {
    if (!card.at("cover").is_null()) card.at("cover").get_to(cover_);
  }

  std::vector<std::uint8_t> operator()(const Frame& frame) const {
    if (!frame.data || frame.width <= 0 || frame.height <= 0 ||
        std::abs(frame.row_bytes()) <
            static_cast<std::ptrdiff_t>(frame.width) * frame.pixel_bytes()) {
      throw Error("The frame has no pixels, or its rows overlap. Give its stride in bytes.");
    }
    const auto [scaled_height, scaled_width] = scaled_size(frame);
    const auto rows =
        windows(method_, frame.height, scaled_height, margin(scaled_height, height), height);
    const auto columns =
        windows(method_, frame.width, scaled_width, margin(scaled_width, width), width);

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

 private:
  static constexpr double kMostPixels = 80e6;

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
    const int step = frame.pixel_bytes(), green = frame.order == Order::Grey ? 0 : 1;
    const int red = frame.order == Order::BGR || frame.order == Order::BGRX ? 2 : 0;
    const int blue = 2 * green - red;
    for (const Window& column : columns) {
      const std::uint8_t* pixel = frame.data + y * frame.row_bytes() + column.first * step;
      std::array<std::int32_t, 3> sums{};
      for (const std::int32_t weight : column.weights) {
        if (channels == 1) {  // ITU-R 601's luma
          sums[0] +=
              weight *
              ((pixel[red] * 19595 + pixel[green] * 38470 + pixel[blue] * 7471 + 0x8000) >> 16);
        } else {
          sums[0] += weight * pixel[red];
          sums[1] += weight * pixel[green];
          sums[2] += weight * pixel[blue];
        }
        pixel += step;
      }
      for (int at = 0; at < channels; ++at)
        out.push_back(to_level(sums[static_cast<std::size_t>(at)]));
    }
  }

  std::string resize_, method_;
  std::array<int, 2> cover_{};
  bool rounds_margin_ = true, rounds_side_ = false;
};

}  // namespace detail
}  // namespace demur
