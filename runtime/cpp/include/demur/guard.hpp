// Run a demur guard from C++17, over ONNX Runtime 1.16 or later. docs/deploying.md has the rest.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "frames.hpp"
#include "guard_file.hpp"
#include "monitor.hpp"
#include "track.hpp"
#include "verdict.hpp"

namespace demur {

enum class Provider { Auto, TensorRT, CUDA, CPU };

struct Options {
  Provider provider = Provider::Auto;
  int threads = 0;  // 0: every core
  bool spin = true;
  bool self_test = true;
  std::filesystem::path cache_dir;  // for TensorRT engines; empty: build at every start
};

// With `confidence`, at most `rate` of good images are rejected, or of accepted answers are wrong.
struct Promise {
  enum class Kind { FalseReject, MaxError } kind;
  double rate;
  double confidence;
  bool per_class;

  std::string text() const {
    std::ostringstream words;
    words << "at most " << 100 * rate << "% of "
          << (kind == Kind::MaxError ? "accepted answers are wrong" : "good images are rejected")
          << (per_class ? ", in each class (rare ones together)" : "");
    return words.str();
  }
};

// Several threads may call predict on one Guard.
class Guard {
 public:
  explicit Guard(const std::filesystem::path& path, const Options& options = {}) {
    const std::string content = detail::read_file(path);
    const bool sealed = detail::check_digest(content, path);
    read_card(content, path);
    if (!sealed && card_.at("format").get<int>() > 1) throw detail::damaged(path);
    const std::vector<Provider> order = candidates(options.provider);
    for (const Provider provider : order) {
      try {
        provider == Provider::TensorRT ? start_tensorrt(content, options)
                                       : start(content, provider, options);
        return;
      } catch (const std::exception& error) {
        const std::string message =
            "The " + name(provider) + " provider cannot run this guard: " + error.what();
        if (provider == order.back()) throw Error(message);
        warnings_.push_back(message);
      }
    }
  }

  // `pixels`: height() x width() x channels() bytes, RGB or grey, with no padding between rows.
  Verdict predict(const std::uint8_t* pixels, std::size_t size) const {
    if (takes_float_) throw Error("This guard takes the classifier's own tensor. Pass floats.");
    return run(pixels, size);
  }

  // For a guard exported with --input float: one normalised tensor.
  Verdict predict(const float* tensor, std::size_t size) const {
    if (!takes_float_) throw Error("This guard takes uint8 pixels. Pass the image's bytes.");
    return run(tensor, size);
  }

  // A frame of any size, prepared as calibration prepared its images. An empty one is rejected.
  Verdict predict(const Frame& frame) const {
    if (frame.width <= 0 || frame.height <= 0) return {{}, -1, 0, INFINITY, true, {}, NAN};
    return run_pixels(prepare(frame));
  }

  std::vector<Verdict> predict_batch(const std::vector<Frame>& frames) const {
    std::vector<Verdict> verdicts;
    for (const Frame& frame : frames) verdicts.push_back(predict(frame));
    return verdicts;
  }

  std::vector<Verdict> predict_regions(const Frame& frame, const std::vector<Box>& boxes) const {
    std::vector<Frame> crops;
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
  static constexpr int kFormat = 3;

  static Ort::Env& environment() {
    static Ort::Env env = [] {
#ifndef _WIN32
      setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
#endif
      Ort::Env made(ORT_LOGGING_LEVEL_ERROR, "demur");
      const char* disabled = std::getenv("ORT_DISABLE_TELEMETRY");
      if (!disabled || std::string_view(disabled) == "1") made.DisableTelemetryEvents();
      return made;
    }();
    return env;
  }

  static std::string name(Provider provider) {
    return provider == Provider::TensorRT ? "tensorrt"
           : provider == Provider::CUDA   ? "cuda"
                                          : "cpu";
  }

  static std::vector<Provider> candidates(Provider asked) {
    const std::vector<std::string> built = Ort::GetAvailableProviders();
    const std::pair<Provider, const char*> known[] = {
        {Provider::TensorRT, "TensorrtExecutionProvider"},
        {Provider::CUDA, "CUDAExecutionProvider"},
        {Provider::CPU, "CPUExecutionProvider"}};
    std::vector<Provider> order;
    for (const auto& [provider, id] : known) {
      const bool present = std::find(built.begin(), built.end(), id) != built.end();
      if (present && (asked == Provider::Auto || asked == provider)) order.push_back(provider);
    }
    if (order.empty()) {
      throw Error("This ONNX Runtime has no " + name(asked) + " provider. Link a GPU build.");
    }
    return order;
  }

  // TensorRT needs the card's shape before its session exists, so a plain session reads it.
  void read_card(const std::string& content, const std::filesystem::path& path) {
    Ort::AllocatorWithDefaultOptions allocator;
    try {
      Ort::SessionOptions plain;
      plain.SetGraphOptimizationLevel(ORT_DISABLE_ALL).SetIntraOpNumThreads(1);
      const Ort::Session probe(environment(), content.data(), content.size(), plain);
      const auto text =
          probe.GetModelMetadata().LookupCustomMetadataMapAllocated("demur", allocator);
      if (!text) {
        throw Error(path.string() + " is a plain ONNX model, not a guard. Use `demur export`.");
      }
      card_ = nlohmann::json::parse(text.get());
      if (card_.at("format").get<int>() > kFormat) {
        throw Error(path.string() + " has a newer format than this header reads. Upgrade demur.");
      }
      const bool on_errors = card_.at("false_reject").is_null();
      promise_ = {on_errors ? Promise::Kind::MaxError : Promise::Kind::FalseReject,
                  card_.at(on_errors ? "max_error" : "false_reject"), card_.at("confidence"),
                  !card_.value("class_offsets", nlohmann::json::array()).empty()};
      card_.at("classes").get_to(classes_);
      card_.at("kinds").get_to(kinds_);
      preparation_ = detail::Preparation(card_.at("preparation"));
      takes_float_ = card_.at("input") == "float";
      shape_ = {height(), width(), channels()};
      if (takes_float_) card_.at("tensor").at("shape").get_to(shape_);
      shape_.insert(shape_.begin(), 1);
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
    const auto folder = engine_folder(content, options, half);
    if (std::filesystem::exists(folder) && !std::filesystem::is_empty(folder)) {
      try {
        return start(content, Provider::TensorRT, options, half);
      } catch (const std::exception&) {
        std::filesystem::remove_all(folder);
      }
    }
    start(content, Provider::TensorRT, options, half);
  }

  // TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine.
  static std::filesystem::path engine_folder(const std::string& content, const Options& options,
                                             bool half) {
    if (options.cache_dir.empty()) return {};
    const char* tf32 = std::getenv("NVIDIA_TF32_OVERRIDE");
    const std::string built_with = std::string(tf32 ? tf32 : "unset") + (half ? "half" : "");
    return options.cache_dir / (std::to_string(std::hash<std::string>{}(content + built_with)) +
                                "-" + OrtGetApiBase()->GetVersionString());
  }

  void start(const std::string& content, Provider provider, const Options& options,
             bool half = false) {
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(options.threads);
    settings.AddConfigEntry("session.intra_op.allow_spinning", options.spin ? "1" : "0");
    // Unlike Python's binding, these calls throw rather than fall back.
    if (provider == Provider::TensorRT)
      append_tensorrt(settings, engine_folder(content, options, half), half);
    if (provider != Provider::CPU) append_cuda(settings);
    session_ = Ort::Session(environment(), content.data(), content.size(), settings);
    provider_ = name(provider);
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

  // Makes one provider's options, sets them, and appends the provider.
  template <class Handle, class Create, class Update, class Release, class Append>
  static void append(const std::map<std::string, std::string>& entries, Create create,
                     Update update, Release release, Append attach) {
    std::vector<const char*> keys, values;
    for (const auto& [key, value] : entries) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
    Handle* raw = nullptr;
    Ort::ThrowOnError(create(&raw));
    const std::unique_ptr<Handle, Release> handle(raw, release);
    Ort::ThrowOnError(update(raw, keys.data(), values.data(), keys.size()));
    attach(*raw);
  }

  static void append_cuda(Ort::SessionOptions& settings) {
    std::map<std::string, std::string> entries{{"cudnn_conv_algo_search", "HEURISTIC"}};
    if (ORT_API_VERSION >= 20) entries["use_tf32"] = "0";
    const OrtApi& api = Ort::GetApi();
    append<OrtCUDAProviderOptionsV2>(
        entries, api.CreateCUDAProviderOptions, api.UpdateCUDAProviderOptions,
        api.ReleaseCUDAProviderOptions,
        [&](const auto& made) { settings.AppendExecutionProvider_CUDA_V2(made); });
  }

  void append_tensorrt(Ort::SessionOptions& settings, const std::filesystem::path& folder,
                       bool half) const {
    if (card_.at("precision") == "int8") {
      throw Error("its form of INT8 is for CPUs. Calibrate with --precision int8-tensorrt.");
    }
    std::string profile = "image";
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      profile += (axis ? "x" : ":") + std::to_string(shape_[axis]);
    }
    std::map<std::string, std::string> entries{
        {"trt_profile_min_shapes", profile},
        {"trt_profile_opt_shapes", profile},
        {"trt_profile_max_shapes", profile},
        {"trt_int8_enable", card_.at("precision") == "int8-tensorrt" ? "1" : "0"}};
    entries["trt_fp16_enable"] = half ? "1" : "0";
    // That pass adds int32 biases, which TensorRT cannot parse.
    settings.AddConfigEntry("optimization.disable_specified_optimizers", "WeightBiasQuantization");
    if (!folder.empty()) {
      std::filesystem::create_directories(folder);
      entries["trt_engine_cache_enable"] = entries["trt_timing_cache_enable"] = "1";
      entries["trt_engine_cache_path"] = folder.string();
    }
    const OrtApi& api = Ort::GetApi();
    append<OrtTensorRTProviderOptionsV2>(
        entries, api.CreateTensorRTProviderOptions, api.UpdateTensorRTProviderOptions,
        api.ReleaseTensorRTProviderOptions,
        [&](const auto& made) { settings.AppendExecutionProvider_TensorRT_V2(made); });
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
    return run_pixels(pixels);
  }

  Verdict run_pixels(const std::vector<std::uint8_t>& pixels) const {
    if (!takes_float_) return run(pixels.data(), pixels.size());
    const auto& form = card_.at("tensor");
    const bool channels_first = form.at("layout") == "nchw", bgr = form.value("bgr", false);
    const std::vector<double> mean = form.at("mean"), deviation = form.at("std");
    const std::size_t count = static_cast<std::size_t>(channels()), places = pixels.size() / count;
    std::vector<float> tensor(pixels.size());
    for (std::size_t place = 0; place < places; ++place) {
      for (std::size_t channel = 0; channel < count; ++channel) {
        const double value = pixels[place * count + (bgr ? 2 - channel : channel)] / 255.0;
        tensor[channels_first ? channel * places + place : place * count + channel] =
            static_cast<float>((value - mean.at(channel)) / deviation.at(channel));
      }
    }
    return run(tensor.data(), tensor.size());
  }

  template <class T>
  Ort::Value wrap(T* value) const {
    static constexpr std::int64_t kOne = 1;
    return Ort::Value::CreateTensor(memory_, value, 1, &kOne, 1);
  }

  // Input and outputs are wrapped where they lie, so that threads share nothing of ours.
  template <class T>
  Verdict run(const T* data, std::size_t size) const {
    if (size != input_size_) {
      throw Error("The image has " + std::to_string(size) + " values, but the guard takes " +
                  std::to_string(input_size_) + ". Pass a Frame, which may have any size.");
    }
    static constexpr const char* kInput = "image";
    static constexpr const char* kOutputs[] = {"label",  "confidence", "score",
                                               "reject", "reason",     "logits"};
    std::int32_t index = -1, reason = -1;
    float confidence = 0, score = NAN;
    bool rejected = true;
    const Ort::Value input =
        Ort::Value::CreateTensor(memory_, const_cast<T*>(data), size, shape_.data(), shape_.size());
    std::array<Ort::Value, 6> outputs{wrap(&index),    wrap(&confidence), wrap(&score),
                                      wrap(&rejected), wrap(&reason),     Ort::Value{nullptr}};
    session_.Run(Ort::RunOptions{nullptr}, &kInput, &input, 1, kOutputs, outputs.data(),
                 outputs.size());
    return {entry(classes_, index),
            index,
            confidence,
            score,
            rejected || !std::isfinite(score),
            entry(kinds_, reason),
            *outputs.back().GetTensorData<float>()};
  }

  static std::string_view entry(const std::vector<std::string>& names, std::int32_t index) {
    const bool known = index >= 0 && static_cast<std::size_t>(index) < names.size();
    return known ? std::string_view(names[static_cast<std::size_t>(index)]) : std::string_view();
  }

  nlohmann::json card_;
  Promise promise_{};
  std::vector<std::string> classes_, kinds_, warnings_;
  std::string provider_;
  detail::Preparation preparation_;
  bool takes_float_ = false;
  std::vector<std::int64_t> shape_;
  std::size_t input_size_ = 1;
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  mutable Ort::Session session_{nullptr};  // Run is thread-safe, but not declared const
};

}  // namespace demur
