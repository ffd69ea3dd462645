// Which of ONNX Runtime's providers to try, and their options.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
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
  int gpu = 0;
  void* stream = nullptr;  // a cudaStream_t to run on. For the default one, give cudaStreamLegacy
};

namespace detail {

// What a session must know of the guard.
struct Model {
  std::string precision;
  std::vector<std::int64_t> shape;  // of one input
  std::size_t classes = 0;

  std::size_t values() const {  // in one input
    return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies<>());
  }
};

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
inline std::filesystem::path engine_folder(const std::string& content, const Options& options) {
  if (options.cache_dir.empty()) return {};
  const char* tf32 = std::getenv("NVIDIA_TF32_OVERRIDE");
  const std::string built_with = std::string(tf32 ? tf32 : "unset") + " " +
                                 std::to_string(options.max_batch) + " " +
                                 std::to_string(options.gpu);
  return options.cache_dir / (std::to_string(std::hash<std::string>{}(content + built_with)) + "-" +
                              OrtGetApiBase()->GetVersionString());
}

// Makes one provider's options, sets them, and appends the provider.
template <class Handle, class Create, class Update, class Point, class Release, class Append>
inline void append(std::map<std::string, std::string> entries, const Options& options,
                   Create create, Update update, Point point, Release release, Append attach) {
  entries["device_id"] = std::to_string(options.gpu);
  std::vector<const char*> keys, values;
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  Handle* raw = nullptr;
  Ort::ThrowOnError(create(&raw));
  const std::unique_ptr<Handle, Release> handle(raw, release);
  Ort::ThrowOnError(update(raw, keys.data(), values.data(), keys.size()));
  if (options.stream) Ort::ThrowOnError(point(raw, "user_compute_stream", options.stream));
  attach(*raw);
}

inline void append_cuda(Ort::SessionOptions& settings, const Model& model, const Options& options) {
  std::map<std::string, std::string> entries{{"cudnn_conv_algo_search", "HEURISTIC"}};
  // Or each run would end with a wait for the default stream, and so for other work on the GPU.
  if (ORT_API_VERSION >= 20) entries["use_ep_level_unified_stream"] = "1";
  // Turning TF32 off also takes the tensor cores from float16 convolutions.
  if (ORT_API_VERSION >= 20 && model.precision != "fp16") entries["use_tf32"] = "0";
  // CUDA computes INT8 in floats anyway. This dequantises the weights once, and also the biases,
  // which it cannot.
  settings.AddConfigEntry("session.disable_quant_qdq", "1");
  const OrtApi& api = Ort::GetApi();
  append<OrtCUDAProviderOptionsV2>(
      entries, options, api.CreateCUDAProviderOptions, api.UpdateCUDAProviderOptions,
      api.UpdateCUDAProviderOptionsWithValue, api.ReleaseCUDAProviderOptions,
      [&](const auto& made) { settings.AppendExecutionProvider_CUDA_V2(made); });
}

// It is never free to choose float16, in which the detector's sums of squares would overflow.
inline void append_tensorrt(Ort::SessionOptions& settings, const Model& model,
                            const Options& options, const std::filesystem::path& folder) {
  if (model.precision == "int8") {
    throw Error("its form of INT8 is for CPUs. Calibrate with --precision int8-tensorrt.");
  }
  std::string sides;
  for (const std::int64_t side : model.shape) sides += "x" + std::to_string(side);
  std::map<std::string, std::string> entries{
      {"trt_profile_min_shapes", "image:1" + sides},
      {"trt_profile_opt_shapes", "image:1" + sides},
      {"trt_profile_max_shapes", "image:" + std::to_string(options.max_batch) + sides},
      {"trt_int8_enable", model.precision == "int8-tensorrt" ? "1" : "0"}};
  // That pass adds int32 biases, which TensorRT cannot parse.
  settings.AddConfigEntry("optimization.disable_specified_optimizers", "WeightBiasQuantization");
  // Or ONNX Runtime would give what TensorRT declines to another provider, and only log it.
  settings.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  if (!folder.empty()) {
    std::filesystem::create_directories(folder);
    entries["trt_engine_cache_enable"] = entries["trt_timing_cache_enable"] = "1";
    entries["trt_engine_cache_path"] = folder.string();
  }
  const OrtApi& api = Ort::GetApi();
  append<OrtTensorRTProviderOptionsV2>(
      entries, options, api.CreateTensorRTProviderOptions, api.UpdateTensorRTProviderOptions,
      api.UpdateTensorRTProviderOptionsWithValue, api.ReleaseTensorRTProviderOptions,
      [&](const auto& made) { settings.AppendExecutionProvider_TensorRT_V2(made); });
}

// Unlike Python's binding, these calls throw rather than fall back.
inline Ort::SessionOptions session_options(Provider provider, const std::string& content,
                                           const Model& model, const Options& options) {
  Ort::SessionOptions settings;
  settings.SetIntraOpNumThreads(options.threads);
  settings.AddConfigEntry("session.intra_op.allow_spinning", options.spin ? "1" : "0");
  if (provider == Provider::CUDA) append_cuda(settings, model, options);
  if (provider == Provider::TensorRT)
    append_tensorrt(settings, model, options, engine_folder(content, options));
  return settings;
}

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// ONNX Runtime's reason why a provider did not start, in the user's terms.
inline std::string failure(Provider provider, const std::string& reason) {
  const bool declined = mentions(reason, "assigned to the default CPU EP") ||
                        mentions(reason, "associated profiles");
  const char* plainly = "TensorRT cannot run every node of it. Use CUDA, or a newer TensorRT.";
  return "The " + name(provider) + " provider cannot run this guard: " +
         (declined ? plainly : reason);
}

}  // namespace detail
}  // namespace demur
