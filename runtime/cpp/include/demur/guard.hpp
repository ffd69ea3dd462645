// Run a demur guard from C++17, over ONNX Runtime 1.16 or later. docs/deploying.md has the rest.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "engine.hpp"
#include "frames.hpp"
#include "guard_file.hpp"
#include "monitor.hpp"
#include "preparing.hpp"
#include "promise.hpp"
#include "providers.hpp"
#include "self_test.hpp"
#include "track.hpp"
#include "verdict.hpp"

namespace demur {

// Several threads may call predict on one Guard.
class Guard {
 public:
  explicit Guard(const std::filesystem::path& path, const Options& options = {})
      : options_(options) {
    if (options.max_batch < 1) throw Error("Options::max_batch must be 1 or more.");
    const std::string content = detail::read_file(path);
    const bool sealed = detail::check_digest(content, path);
    read_card(content, path);
    if (!sealed && card_.at("format").get<int>() > 1) throw detail::damaged(path);
    const std::vector<Provider> order = detail::candidates(options.provider);
    for (const Provider provider : order) {
      try {
        provider == Provider::TensorRT ? start_rebuilding_once(content) : start(content, provider);
        return;
      } catch (const std::exception& error) {
        const std::string message = detail::failure(provider, error.what());
        if (provider == order.back()) throw Error(message);
        // A GPU build of ONNX Runtime lists TensorRT whether or not that is installed.
        if (!detail::mentions(message, "nvinfer")) warnings_.push_back(message);
      }
    }
  }

  // `pixels`: height() x width() x channels() bytes, RGB or grey, with no padding between rows.
  Verdict predict(const std::uint8_t* pixels, std::size_t size) const {
    if (takes_float_) throw Error("This guard takes the classifier's own tensor. Pass floats.");
    return run_one(pixels, size);
  }

  // For a guard exported with --input float: one normalised tensor.
  Verdict predict(const float* tensor, std::size_t size) const {
    if (!takes_float_) throw Error("This guard takes uint8 pixels. Pass the image's bytes.");
    return run_one(tensor, size);
  }

  // A frame of any size, prepared as calibration prepared its images. An empty one is rejected.
  Verdict predict(const Frame& frame) const { return predict_batch({frame}).front(); }

  std::vector<Verdict> predict_batch(const std::vector<Frame>& frames) const {
    std::vector<Verdict> verdicts(frames.size(), Verdict{{}, -1, 0, INFINITY, true, {}, NAN});
    for (std::size_t next = 0; next < frames.size();) {
      std::vector<std::size_t> places;
      std::vector<std::uint8_t> pixels;
      for (; next < frames.size() && places.size() < max_batch(); ++next) {
        if (frames[next].empty()) continue;
        const std::vector<std::uint8_t> prepared = prepare(frames[next]);
        pixels.insert(pixels.end(), prepared.begin(), prepared.end());
        places.push_back(next);
      }
      if (places.empty()) break;
      const std::vector<Verdict> answers = run_pixels(pixels);
      for (std::size_t row = 0; row < places.size(); ++row) verdicts[places[row]] = answers[row];
    }
    return verdicts;
  }

  // Prepared images that lie on the guard's GPU are read there.
  std::vector<Verdict> predict_batch(const GpuImages& images) const {
    if (images.count && !(takes_float_ ? images.tensors != nullptr : images.pixels != nullptr)) {
      throw Error(std::string("This guard needs a pointer to ") +
                  (takes_float_ ? "floats." : "uint8 pixels."));
    }
    return verdicts_of(takes_float_ ? engine_.run_on_gpu(images.tensors, images.count)
                                    : engine_.run_on_gpu(images.pixels, images.count));
  }

  std::vector<Verdict> predict_regions(const Frame& frame, const std::vector<Box>& boxes) const {
    frame.check();
    std::vector<Frame> crops;
    check_boxes(boxes);
    for (const Box& box : boxes) crops.push_back(frame.crop(box));
    return predict_batch(crops);
  }

  std::vector<std::uint8_t> prepare(const Frame& frame) const { return preparation_(frame); }

  Track track() const { return {}; }

  // `state` is what Monitor::state() gave before a restart.
  Monitor monitor(double false_alarm_frames = Monitor::kDefaultFrames,
                  const std::string& state = {}) const {
    if (!card_.contains("baseline") || card_.at("baseline").is_null()) {
      throw Error("This guard is too old to carry what the monitor needs. Export it again.");
    }
    return {card_.at("baseline"), false_alarm_frames, state};
  }

  int height() const { return preparation_.height; }
  int width() const { return preparation_.width; }
  int channels() const { return preparation_.channels; }
  bool takes_float() const { return takes_float_; }
  const std::vector<std::string>& classes() const { return classes_; }
  const Promise& promise() const { return promise_; }
  const std::string& provider() const { return provider_; }
  // Why Provider::Auto passed over an installed GPU provider.
  const std::vector<std::string>& warnings() const { return warnings_; }
  const nlohmann::json& card() const { return card_; }

 private:
  static constexpr int kFormat = 5;

  std::size_t max_batch() const { return static_cast<std::size_t>(options_.max_batch); }

  // TensorRT needs the card's shape before its session exists, so a plain session reads it.
  void read_card(const std::string& content, const std::filesystem::path& path) {
    Ort::AllocatorWithDefaultOptions allocator;
    try {
      Ort::SessionOptions plain;
      plain.SetGraphOptimizationLevel(ORT_DISABLE_ALL).SetIntraOpNumThreads(1);
      const Ort::Session probe(detail::environment(), content.data(), content.size(), plain);
      const auto text =
          probe.GetModelMetadata().LookupCustomMetadataMapAllocated("demur", allocator);
      if (!text) {
        throw Error(path.string() + " is a plain ONNX model, not a guard. Use `demur export`.");
      }
      card_ = nlohmann::json::parse(text.get());
      if (card_.at("format").get<int>() > kFormat) {
        throw Error(path.string() + " has a newer format than this header reads. Upgrade demur.");
      }
      promise_ = detail::promise_of(card_);
      card_.at("classes").get_to(classes_);
      card_.at("kinds").get_to(kinds_);
      preparation_ = detail::Preparation(card_.at("preparation"));
      takes_float_ = card_.at("input") == "float";
      model_ = {card_.at("precision"), {height(), width(), channels()}, classes_.size()};
      if (takes_float_) card_.at("tensor").at("shape").get_to(model_.shape);
      if (card_.at("one_at_a_time")) options_.max_batch = 1;
      input_size_ = model_.values();
    } catch (const Ort::Exception& error) {
      throw Error(path.string() + " is truncated, or not a model for this ONNX Runtime (" +
                  error.what() + "). Copy the guard again.");
    } catch (const nlohmann::json::exception& error) {
      throw Error(std::string("The guard's card is damaged: ") + error.what() + ". Export again.");
    }
  }

  // A cached engine may be cut short, or be for another GPU or driver.
  void start_rebuilding_once(const std::string& content) {
    const auto folder = detail::engine_folder(content, options_);
    if (std::filesystem::exists(folder) && !std::filesystem::is_empty(folder)) {
      try {
        return start(content, Provider::TensorRT);
      } catch (const std::exception&) {
        std::filesystem::remove_all(folder);
      }
    }
    start(content, Provider::TensorRT);
  }

  // The self-test is also the warm-up. Each image runs alone, since a stale device buffer answers
  // them all like the first; and then all run as a batch, which takes another path.
  void start(const std::string& content, Provider provider) {
    engine_ = detail::Engine(content, provider, model_, options_);
    provider_ = detail::name(provider);
    const std::vector<detail::Pixels> images = detail::self_test_images(card_, preparation_);
    std::vector<Frame> frames;
    const Order order = channels() == 1 ? Order::Grey : Order::RGB;
    for (const auto& image : images) frames.push_back({image.data(), width(), height(), order});
    const std::vector<Verdict> together = predict_batch(frames);
    for (std::size_t place = 0; place < frames.size(); ++place) {
      for (const Verdict& verdict : {predict(frames[place]), together[place]}) {
        if (options_.self_test && !detail::passes(card_, place, verdict)) {
          throw Error("the self-test failed, so the promise would not hold. Use another provider.");
        }
      }
    }
  }

  std::vector<Verdict> run_pixels(const std::vector<std::uint8_t>& pixels) const {
    if (!takes_float_) return run(pixels.data(), pixels.size());
    const auto& form = card_.at("tensor");
    const bool channels_first = form.at("layout") == "nchw", bgr = form.value("bgr", false);
    const std::vector<double> mean = form.at("mean"), deviation = form.at("std");
    const std::size_t count = static_cast<std::size_t>(channels()), places = input_size_ / count;
    std::vector<float> tensor(pixels.size());
    for (std::size_t pixel = 0; pixel < pixels.size() / count; ++pixel) {
      const std::size_t in_planes = pixel / places * input_size_ + pixel % places;
      for (std::size_t channel = 0; channel < count; ++channel) {
        const double value = pixels[pixel * count + (bgr ? 2 - channel : channel)] / 255.0;
        tensor[channels_first ? in_planes + channel * places : pixel * count + channel] =
            static_cast<float>((value - mean.at(channel)) / deviation.at(channel));
      }
    }
    return run(tensor.data(), tensor.size());
  }

  template <class T>
  Verdict run_one(const T* data, std::size_t size) const {
    if (size != input_size_) {
      throw Error("The image has " + std::to_string(size) + " values, but the guard takes " +
                  std::to_string(input_size_) + ". Pass a Frame, which may have any size.");
    }
    return run(data, size).front();
  }

  template <class T>
  std::vector<Verdict> run(const T* data, std::size_t size) const {
    return verdicts_of(engine_.run(data, size / input_size_));
  }

  std::vector<Verdict> verdicts_of(const std::vector<detail::Answer>& answers) const {
    std::vector<Verdict> verdicts;
    for (const detail::Answer& one : answers) {
      verdicts.push_back({entry(classes_, one.index), one.index, one.confidence, one.score,
                          one.reject || !std::isfinite(one.score), entry(kinds_, one.reason),
                          one.first_logit});
    }
    return verdicts;
  }

  static std::string_view entry(const std::vector<std::string>& names, std::int32_t index) {
    const bool known = index >= 0 && static_cast<std::size_t>(index) < names.size();
    return known ? std::string_view(names[static_cast<std::size_t>(index)]) : std::string_view();
  }

  Options options_;
  nlohmann::json card_;
  Promise promise_{};
  std::vector<std::string> classes_, kinds_, warnings_;
  std::string provider_;
  detail::Preparation preparation_;
  bool takes_float_ = false;
  detail::Model model_;
  std::size_t input_size_ = 1;
  detail::Engine engine_;
};

}  // namespace demur
