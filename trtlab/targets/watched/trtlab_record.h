// Records the inferences of a C++ program for trtlab. It needs C++14, CUDA 10 and TensorRT 8.2 or later.
//
//     #include "trtlab_record.h"
//
//     context->enqueueV3(stream);
//     TRTLAB_RECORD(*context, stream);
//
//     context->enqueueV2(bindings, stream, nullptr);  // TensorRT 8
//     TRTLAB_RECORD(*context, stream, bindings);
//
// The tensors are copied in the stream's order, and the program never waits for them. The capture is the file that
// TRTLAB_CAPTURE names, or else trtlab.capture. TRTLAB_CALLS is how many calls of each engine it keeps.
// docs/watch.md describes its format.

#ifndef TRTLAB_RECORD_H
#define TRTLAB_RECORD_H

#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#define TRTLAB_RECORD(...) ::trtlab::record(__FILE__, __LINE__, __VA_ARGS__)

// TensorRT 8.5 deprecates the binding API, and MSVC deprecates fopen and getenv.
#ifdef _MSC_VER
#pragma warning(push)
#pragma warning(disable : 4996)
#else
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#endif

namespace trtlab {
namespace detail {

constexpr int kDefaultCalls = 32;
constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 31;

struct Tensor {
    std::string name;
    bool isInput;
    nvinfer1::DataType type;
    nvinfer1::Dims shape;
    nvinfer1::TensorFormat format;
    void const* address;
    bool onDevice;
};

struct Type {
    char const* name;
    std::size_t bytes;
};

// By number, since older releases lack some of the names. The name is null for a type that a capture cannot hold.
inline Type typeOf(Tensor const& tensor) {
    static Type const types[] = {{"float32", 4}, {"float16", 2},       {"int8", 1},     {"int32", 4}, {"bool", 1},
                                 {"uint8", 1},   {"float8_e4m3fn", 1}, {"bfloat16", 2}, {"int64", 8}};
    auto const number = static_cast<std::size_t>(tensor.type);
    return number < sizeof types / sizeof *types ? types[number] : Type{nullptr, 0};
}

inline std::size_t sizeOf(Tensor const& tensor) {
    std::size_t size = typeOf(tensor).bytes;
    for (int axis = 0; axis < tensor.shape.nbDims; ++axis) size *= static_cast<std::size_t>(tensor.shape.d[axis]);
    return size;
}

inline std::string jsonText(std::string const& text) {
    std::string json = "\"";
    for (char const letter : text) {
        if (letter == '"' || letter == '\\') json += '\\';
        json += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
    return json + '"';
}

inline std::string entryOf(Tensor const& tensor) {
    std::string shape;
    for (int axis = 0; axis < tensor.shape.nbDims; ++axis)
        shape += (axis ? ", " : "") + std::to_string(tensor.shape.d[axis]);
    return "{\"name\": " + jsonText(tensor.name) + ", \"role\": " + jsonText(tensor.isInput ? "input" : "output") +
           ", \"dtype\": " + jsonText(typeOf(tensor).name) + ", \"shape\": [" + shape +
           "], \"bytes\": " + std::to_string(sizeOf(tensor)) + "}";
}

// Returns why a call cannot be recorded, or null if it can.
inline char const* problemOf(std::vector<Tensor> const& tensors, cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(stream, &status) != cudaSuccess || status != cudaStreamCaptureStatusNone)
        return "it is part of a CUDA graph, whose replays do not pass this line";
    for (Tensor const& tensor : tensors) {
        bool isKnown = tensor.shape.nbDims >= 0;
        for (int axis = 0; axis < tensor.shape.nbDims; ++axis) isKnown = isKnown && tensor.shape.d[axis] >= 0;
        if (!isKnown) return "the shape of a tensor is not set, or depends on the data";
        if (!typeOf(tensor).name) return "a tensor has a type of less than a byte";
        if (tensor.format != nvinfer1::TensorFormat::kLINEAR) return "a tensor lies in a vectorised format";
        if (sizeOf(tensor) && !tensor.address) return "a tensor has no address";
    }
    for (Tensor const& input : tensors) {
        for (Tensor const& output : tensors) {
            auto const read = reinterpret_cast<std::uintptr_t>(input.address);
            auto const written = reinterpret_cast<std::uintptr_t>(output.address);
            if (input.isInput && !output.isInput && read < written + sizeOf(output) && written < read + sizeOf(input))
                return "an output has overwritten an input";
        }
    }
    return nullptr;
}

// The file, and what the calls share. It is never destroyed, since a stream may still write to it at exit.
class Capture {
public:
    static Capture& get() {
        static Capture* const capture = new Capture;
        return *capture;
    }

    // Returns the start of a call's record, or nothing for a call that is past a limit.
    std::string begin(void const* engine, char const* method, char const* file, int line) {
        std::unique_lock<std::mutex> lock(mMutex);
        int& calls = mCalls[engine];
        if (calls > mMostCalls) return {};
        std::string const id = mProcess + "-" + std::to_string(reinterpret_cast<std::uintptr_t>(engine));
        if (++calls > mMostCalls || mBytes >= kMostBytes) {
            calls = mMostCalls + 1;
            lock.unlock();
            append("{\"kind\": \"limit\", \"engine\": " + jsonText(id) + "}\n");
            return {};
        }
#ifdef TRT_MAJOR_RTX
        std::string const library = "TensorRT-RTX";
#else
        std::string const library = "TensorRT";
#endif
        std::string const version = std::to_string(NV_TENSORRT_MAJOR) + "." + std::to_string(NV_TENSORRT_MINOR) + "." +
                                    std::to_string(NV_TENSORRT_PATCH);
        return "{\"kind\": \"call\", \"id\": " + jsonText(id + "-" + std::to_string(calls)) +
               ", \"method\": " + jsonText(method) + ", \"file\": " + jsonText(file) +
               ", \"line\": " + std::to_string(line) + ", \"engine\": {\"id\": " + jsonText(id) +
               ", \"library\": " + jsonText(library) + ", \"version\": " + jsonText(version) + "}";
    }

    void append(std::string const& record) {
        std::lock_guard<std::mutex> lock(mMutex);
        if (mFile) mBytes += std::fwrite(record.data(), 1, record.size(), mFile);
    }

    // Page-locked memory is used again, since freeing it would wait for the whole GPU.
    char* take(std::size_t size) {
        std::unique_lock<std::mutex> lock(mMutex);
        void* block = nullptr;
        std::vector<char*>& spare = mSpare[rounded(size)];
        if (!spare.empty()) {
            block = spare.back();
            spare.pop_back();
        }
        lock.unlock();
        if (!block && cudaHostAlloc(&block, rounded(size), cudaHostAllocPortable) != cudaSuccess) return nullptr;
        return static_cast<char*>(block);
    }

    void giveBack(char* block, std::size_t size) {
        std::lock_guard<std::mutex> lock(mMutex);
        mSpare[rounded(size)].push_back(block);
    }

private:
    Capture() : mProcess(std::to_string(std::random_device{}())) {
        char const* const path = std::getenv("TRTLAB_CAPTURE");
        char const* const calls = std::getenv("TRTLAB_CALLS");
        mMostCalls = calls ? std::atoi(calls) : kDefaultCalls;
        // A capture that is named may be shared with other processes.
        mFile = path ? std::fopen(path, "ab") : std::fopen("trtlab.capture", "wb");
        if (!mFile) {
            std::perror("trtlab cannot write its capture");
            return;
        }
        std::setvbuf(mFile, nullptr, _IONBF, 0);
        std::fseek(mFile, 0, SEEK_END);
        if (std::ftell(mFile) == 0) append("{\"format\": \"trtlab-capture\", \"version\": 1}\n");
    }

    static std::size_t rounded(std::size_t size) {
        std::size_t power = 1;
        while (power < size) power *= 2;
        return power;
    }

    std::mutex mMutex;
    std::string mProcess;
    std::FILE* mFile = nullptr;
    int mMostCalls = 0;
    std::uint64_t mBytes = 0;
    std::map<void const*, int> mCalls;
    std::map<std::size_t, std::vector<char*>> mSpare;
};

struct Pending {
    std::string record;
    char* data;
    std::size_t size;
};

// CUDA calls this when the copies have arrived, before the program's own wait for the stream ends.
inline void CUDART_CB write(void* argument) {
    std::unique_ptr<Pending> const pending(static_cast<Pending*>(argument));
    Capture::get().append(pending->record.append(pending->data, pending->size));
    Capture::get().giveBack(pending->data, pending->size);
}

inline void queue(std::string const& start, std::vector<Tensor> const& tensors, cudaStream_t stream) {
    char const* const problem = problemOf(tensors, stream);
    // This record stands unless the whole one follows it.
    Capture::get().append(start + ", \"problem\": " +
                          jsonText(problem ? problem : "the program ended before the call had finished") + "}\n");
    if (problem) return;
    std::string entries;
    std::size_t size = 0;
    for (Tensor const& tensor : tensors) {
        entries += (entries.empty() ? "" : ", ") + entryOf(tensor);
        size += sizeOf(tensor);
    }
    std::unique_ptr<Pending> pending(
        new Pending{start + ", \"tensors\": [" + entries + "]}\n", Capture::get().take(size), size});
    char* place = pending->data;
    bool isQueued = place != nullptr;
    for (Tensor const& tensor : tensors) {
        std::size_t const bytes = sizeOf(tensor);
        if (!isQueued || !bytes) continue;
        if (tensor.onDevice)
            isQueued = cudaMemcpyAsync(place, tensor.address, bytes, cudaMemcpyDeviceToHost, stream) == cudaSuccess;
        else
            std::memcpy(place, tensor.address, bytes);
        place += bytes;
    }
    if (isQueued && cudaLaunchHostFunc(stream, write, pending.get()) == cudaSuccess) {
        pending.release();
        return;
    }
    std::string const error = cudaGetErrorString(cudaGetLastError());
    Capture::get().append(start + ", \"problem\": " + jsonText("CUDA could not copy its tensors: " + error) + "}\n");
}

}  // namespace detail

#if defined(TRT_MAJOR_RTX) || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 805
// Records the call of enqueueV3 that was just made.
inline void record(char const* file, int line, nvinfer1::IExecutionContext const& context, cudaStream_t stream) {
    nvinfer1::ICudaEngine const& engine = context.getEngine();
    std::string const start = detail::Capture::get().begin(&engine, "enqueueV3", file, line);
    if (start.empty()) return;
    std::vector<detail::Tensor> tensors;
    for (int index = 0; index < engine.getNbIOTensors(); ++index) {
        char const* const name = engine.getIOTensorName(index);
        tensors.push_back({name, engine.getTensorIOMode(name) == nvinfer1::TensorIOMode::kINPUT,
                           engine.getTensorDataType(name), context.getTensorShape(name), engine.getTensorFormat(name),
                           context.getTensorAddress(name),
                           engine.getTensorLocation(name) == nvinfer1::TensorLocation::kDEVICE});
    }
    detail::queue(start, tensors, stream);
}
#endif

#if !defined(TRT_MAJOR_RTX) && NV_TENSORRT_MAJOR < 10
// Records the call of enqueueV2 that was just made. Each profile has its own set of bindings.
inline void record(char const* file, int line, nvinfer1::IExecutionContext const& context, cudaStream_t stream,
                   void* const* bindings) {
    nvinfer1::ICudaEngine const& engine = context.getEngine();
    std::string const start = detail::Capture::get().begin(&engine, "enqueueV2", file, line);
    if (start.empty()) return;
    int const count = engine.getNbBindings() / engine.getNbOptimizationProfiles();
    int const first = context.getOptimizationProfile() > 0 ? context.getOptimizationProfile() * count : 0;
    std::vector<detail::Tensor> tensors;
    std::vector<std::vector<std::int32_t>> shapeValues(static_cast<std::size_t>(count));
    for (int index = first; index < first + count; ++index) {
        detail::Tensor tensor{engine.getBindingName(index - first), engine.bindingIsInput(index),
                              engine.getBindingDataType(index), context.getBindingDimensions(index),
                              engine.getBindingFormat(index), bindings[index], true};
        if (engine.isShapeBinding(index) && (tensor.isInput || !engine.isExecutionBinding(index))) {
            std::vector<std::int32_t>& values = shapeValues[static_cast<std::size_t>(index - first)];
            values.resize(detail::sizeOf(tensor) / sizeof(std::int32_t));
            tensor.address = context.getShapeBinding(index, values.data()) ? values.data() : nullptr;
            tensor.onDevice = false;
        }
        tensors.push_back(tensor);
    }
    detail::queue(start, tensors, stream);
}
#endif

}  // namespace trtlab

#ifdef _MSC_VER
#pragma warning(pop)
#else
#pragma GCC diagnostic pop
#endif

#endif  // TRTLAB_RECORD_H
