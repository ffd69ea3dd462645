// Run a demur guard from C++17, over ONNX Runtime 1.16 or later. docs/deploying.md has the rest.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "frames.hpp"
#include "guard_file.hpp"
#include "monitor.hpp"
#include "preparing.hpp"
#include "promise.hpp"
#include "providers.hpp"
#include "track.hpp"
#include "verdict.hpp"

namespace demur {

// Several threads may call predict on one Guard.
class Guard {
 public:
  explicit Guard(const std::filesystem::path& path, const Options& options = {})
      : max_batch_(options.max_batch) {
    if (max_batch_ < 1) throw Error("Options::max_batch must be 1 or more.");
    const std::string content = detail::read_file(path);
    const bool sealed = detail::check_digest(content, path);
    read_card(content, path);
    if (!sealed && card_.at("format").get<int>() > 1) throw detail::damaged(path);
    const std::vector<Provider> order = detail::candidates(options.provider);
    for (const Provider provider : order) {
      try {
        provider == Provider::TensorRT ? start_tensorrt(content, options)
                                       : start(content, provider, options);
        return;
      } catch (const std::exception& error) {
        const std::string message =
            "The " + detail::name(provider) + " provider cannot run this guard: " + error.what();
        if (provider == order.back()) throw Error(message);
        warnings_.push_back(message);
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
      for (; next < frames.size() && places.size() < static_cast<std::size_t>(max_batch_); ++next) {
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
  static constexpr int kFormat = 4;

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
      shape_ = {height(), width(), channels()};
      if (takes_float_) card_.at("tensor").at("shape").get_to(shape_);
      if (card_.at("one_at_a_time")) max_batch_ = 1;
      for (const std::int64_t size : shape_) input_size_ *= static_cast<std::size_t>(size);
    } catch (const Ort::Exception& error) {
      throw Error(path.string() + " is truncated, or not a model for this ONNX Runtime (" +
                  error.what() + "). Copy the guard again.");
    } catch (const nlohmann::json::exception& error) {
      throw Error(std::string("The guard's card is damaged: ") + error.what() + ". Export again.");
    }
  }

  // TensorRT 8 builds a float16 graph only if it may use float16 anywhere, so that comes second.
  void start_tensorrt(const std::string& content, const Options& options) {
    try {
      start_rebuilding_once(content, options, false);
    } catch (const std::exception&) {
      if (card_.at("precision") != "fp16") throw;
      start_rebuilding_once(content, options, true);
    }
  }

  // A cached engine may be cut short, or be for another GPU or driver.
  void start_rebuilding_once(const std::string& content, const Options& options, bool half) {
    const auto folder = detail::engine_folder(content, options, half);
    if (std::filesystem::exists(folder) && !std::filesystem::is_empty(folder)) {
      try {
        return start(content, Provider::TensorRT, options, half);
      } catch (const std::exception&) {
        std::filesystem::remove_all(folder);
      }
    }
    start(content, Provider::TensorRT, options, half);
  }

  void start(const std::string& content, Provider provider, const Options& options,
             bool half = false) {
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(options.threads);
    settings.AddConfigEntry("session.intra_op.allow_spinning", options.spin ? "1" : "0");
    // Unlike Python's binding, these calls throw rather than fall back.
    if (provider == Provider::TensorRT)
      detail::append_tensorrt(settings, card_.at("precision"), shape_, max_batch_,
                              detail::engine_folder(content, options, half), half);
    if (provider != Provider::CPU) detail::append_cuda(settings);
    session_ = Ort::Session(detail::environment(), content.data(), content.size(), settings);
    provider_ = detail::name(provider);
    for (const auto& vector : card_.at("self_test")) {
      const Verdict verdict = predict_synthetic(vector.at("seed"));  // also the warm-up
      const auto within = [&](float value, const std::string& key) {
        return std::abs(value - vector.at(key).get<double>()) <=
               vector.at(key + "_tolerance").get<double>();
      };
      const bool passed = verdict.index == vector.at("index").get<int>() &&
                          within(verdict.score, "score") &&
                          within(verdict.confidence, "confidence");
      if ((options.self_test || half) && !passed) {
        throw Error("the self-test failed, so the promise would not hold. Use another provider.");
      }
    }
  }

  // The self-test's image, as docs/file-format.md defines it.
  Verdict predict_synthetic(std::uint32_t seed) const {
    std::vector<std::uint8_t> pixels;
    for (int y = 0; y < height(); ++y) {
      for (int x = 0; x < width(); ++x) {
        for (int channel = 0; channel < channels(); ++channel) {
          const int cell = (y * 8 / height() * 8 + x * 8 / width()) * channels() + channel;
          std::uint32_t mixed = (static_cast<std::uint32_t>(cell) + seed * 1009u) * 2654435761u;
          mixed = (mixed ^ (mixed >> 15)) * 2246822519u;
          pixels.push_back(static_cast<std::uint8_t>(mixed >> 24));
        }
      }
    }
    return run_pixels(pixels).front();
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

  // The input is wrapped where it lies, so that threads share nothing of ours.
  template <class T>
  std::vector<Verdict> run(const T* data, std::size_t size) const {
    static constexpr const char* kInput = "image";
    static constexpr const char* kOutputs[] = {"label",  "confidence", "score",
                                               "reject", "reason",     "logits"};
    const std::size_t count = size / input_size_;
    std::vector<std::int64_t> shape{static_cast<std::int64_t>(count)};
    shape.insert(shape.end(), shape_.begin(), shape_.end());
    const Ort::Value input =
        Ort::Value::CreateTensor(memory_, const_cast<T*>(data), size, shape.data(), shape.size());
    const std::vector<Ort::Value> outputs =
        session_.Run(Ort::RunOptions{nullptr}, &kInput, &input, 1, kOutputs, std::size(kOutputs));
    std::vector<Verdict> verdicts;
    for (std::size_t row = 0; row < count; ++row) {
      const std::int32_t index = outputs[0].GetTensorData<std::int32_t>()[row];
      const float score = outputs[2].GetTensorData<float>()[row];
      verdicts.push_back({entry(classes_, index), index, outputs[1].GetTensorData<float>()[row],
                          score, outputs[3].GetTensorData<bool>()[row] || !std::isfinite(score),
                          entry(kinds_, outputs[4].GetTensorData<std::int32_t>()[row]),
                          outputs[5].GetTensorData<float>()[row * classes_.size()]});
    }
    return verdicts;
  }

  static std::string_view entry(const std::vector<std::string>& names, std::int32_t index) {
    const bool known = index >= 0 && static_cast<std::size_t>(index) < names.size();
    return known ? std::string_view(names[static_cast<std::size_t>(index)]) : std::string_view();
  }

  int max_batch_;
  nlohmann::json card_;
  Promise promise_{};
  std::vector<std::string> classes_, kinds_, warnings_;
  std::string provider_;
  detail::Preparation preparation_;
  bool takes_float_ = false;
  std::vector<std::int64_t> shape_;  // of one input
  std::size_t input_size_ = 1;
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  mutable Ort::Session session_{nullptr};  // Run is thread-safe, but not declared const
};

}  // namespace demur
