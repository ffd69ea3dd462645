// Camera frames.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "verdict.hpp"

namespace demur {

// The fourth byte of RGBX and BGRX is not read.
enum class Order { Grey, RGB, BGR, RGBX, BGRX };

struct Box {
  double left, top, right, bottom;  // in pixels
};

inline void check_boxes(const std::vector<Box>& boxes) {
  double least = 0, most = 0;
  for (const Box& box : boxes) {
    if (std::isnan(box.left + box.top + box.right + box.bottom)) continue;
    least = std::min({least, box.left, box.top, box.right, box.bottom});
    most = std::max({most, box.left, box.top, box.right, box.bottom});
  }
  if (least == 0 && most > 0 && most <= 1) {
    throw Error("The boxes all lie within 0..1, like shares of the frame. Pass them in pixels.");
  }
}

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

  bool empty() const { return width <= 0 || height <= 0; }

  // An empty frame is never read, so it passes.
  void check() const {
    if (empty()) return;
    if (!data || std::abs(row_bytes()) < static_cast<std::ptrdiff_t>(width) * pixel_bytes()) {
      throw Error("The frame has no pixels, or its rows overlap. Give its stride in bytes.");
    }
  }

  // Edges are rounded to whole pixels and clipped to the frame.
  Frame crop(const Box& box) const {
    check();  // a crop would hide both faults
    const Frame nothing{data, 0, 0, order, stride};
    for (const double value : {box.left, box.top, box.right, box.bottom}) {
      if (std::isnan(value)) return nothing;
    }
    const auto edge = [](double value, int size) {
      return static_cast<int>(std::nearbyint(std::clamp<double>(value, 0, std::max(size, 0))));
    };
    const int left = edge(box.left, width), top = edge(box.top, height);
    const int across = edge(box.right, width) - left, down = edge(box.bottom, height) - top;
    if (across <= 0 || down <= 0) return nothing;
    return {data + top * row_bytes() + left * pixel_bytes(), across, down, order, row_bytes()};
  }
};

// Prepared images, one after another, in the memory of the guard's GPU.
struct GpuImages {
  const std::uint8_t* pixels = nullptr;
  const float* tensors = nullptr;  // for a guard exported with --input float
  std::size_t count;

  explicit GpuImages(const std::uint8_t* data, std::size_t images) : pixels(data), count(images) {}
  explicit GpuImages(const float* data, std::size_t images) : tensors(data), count(images) {}
};

namespace detail {

// Where a pixel's bytes hold each colour.
struct Colours {
  int red, green, blue;

  explicit Colours(Order order)
      : red(order == Order::BGR || order == Order::BGRX ? 2 : 0),
        green(order == Order::Grey ? 0 : 1),
        blue(2 * green - red) {}

  int luma(const std::uint8_t* pixel) const {  // ITU-R 601's
    return (pixel[red] * 19595 + pixel[green] * 38470 + pixel[blue] * 7471 + 0x8000) >> 16;
  }
};

}  // namespace detail
}  // namespace demur
