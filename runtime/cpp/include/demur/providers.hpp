// Which of ONNX Runtime's providers to try, and their options.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "verdict.hpp"

namespace demur {

enum class Provider { Auto, TensorRT, CUDA, CPU };

struct Options {
  Provider provider = Provider::Auto;
  int threads = 0;    // 0: every core
  int max_batch = 8;  // images a run, in predict_batch and predict_regions
  bool spin = true;
  bool self_test = true;
  std::filesystem::path cache_dir;  // for TensorRT engines; empty: build at every start
};

namespace detail {

inline Ort::Env& environment() {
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

inline std::string name(Provider provider) {
  return provider == Provider::TensorRT ? "tensorrt" : provider == Provider::CUDA ? "cuda" : "cpu";
}

inline std::vector<Provider> candidates(Provider asked) {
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

// TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine.
inline std::filesystem::path engine_folder(const std::string& content, const Options& options,
                                           bool half) {
  if (options.cache_dir.empty()) return {};
  const char* tf32 = std::getenv("NVIDIA_TF32_OVERRIDE");
  const std::string built_with = std::string(tf32 ? tf32 : "unset") + (half ? " half " : " ") +
                                 std::to_string(options.max_batch);
  return options.cache_dir / (std::to_string(std::hash<std::string>{}(content + built_with)) + "-" +
                              OrtGetApiBase()->GetVersionString());
}

// Makes one provider's options, sets them, and appends the provider.
template <class Handle, class Create, class Update, class Release, class Append>
inline void append(const std::map<std::string, std::string>& entries, Create create, Update update,
                   Release release, Append attach) {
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

inline void append_cuda(Ort::SessionOptions& settings) {
  std::map<std::string, std::string> entries{{"cudnn_conv_algo_search", "HEURISTIC"}};
  if (ORT_API_VERSION >= 20) entries["use_tf32"] = "0";
  const OrtApi& api = Ort::GetApi();
  append<OrtCUDAProviderOptionsV2>(
      entries, api.CreateCUDAProviderOptions, api.UpdateCUDAProviderOptions,
      api.ReleaseCUDAProviderOptions,
      [&](const auto& made) { settings.AppendExecutionProvider_CUDA_V2(made); });
}

// `image` is the shape of one input.
inline void append_tensorrt(Ort::SessionOptions& settings, const std::string& precision,
                            const std::vector<std::int64_t>& image, int max_batch,
                            const std::filesystem::path& folder, bool half) {
  if (precision == "int8") {
    throw Error("its form of INT8 is for CPUs. Calibrate with --precision int8-tensorrt.");
  }
  std::string sides;
  for (const std::int64_t side : image) sides += "x" + std::to_string(side);
  std::map<std::string, std::string> entries{
      {"trt_profile_min_shapes", "image:1" + sides},
      {"trt_profile_opt_shapes", "image:1" + sides},
      {"trt_profile_max_shapes", "image:" + std::to_string(max_batch) + sides},
      {"trt_int8_enable", precision == "int8-tensorrt" ? "1" : "0"}};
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

}  // namespace detail
}  // namespace demur
