// The little of TensorRT 8.6 that trtlab_record.h uses, for an engine that negates a 2x3 tensor. It is no TensorRT.
#pragma once
#include <cuda_runtime_api.h>

#define NV_TENSORRT_MAJOR 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_PATCH 0

namespace nvinfer1 {
enum class DataType { kFLOAT };
enum class TensorFormat { kLINEAR };
enum class TensorIOMode { kINPUT, kOUTPUT };
enum class TensorLocation { kDEVICE };
struct Dims {
    int nbDims;
    int d[8];
};

struct ICudaEngine {
    int getNbIOTensors() const { return 2; }
    char const* getIOTensorName(int index) const { return index ? "y \"1\"\\" : "x"; }
    TensorIOMode getTensorIOMode(char const* name) const { return TensorIOMode(*name == 'y'); }
    DataType getTensorDataType(char const*) const { return {}; }
    TensorFormat getTensorFormat(char const*) const { return {}; }
    TensorLocation getTensorLocation(char const*) const { return {}; }

    int getNbBindings() const { return 2; }
    int getNbOptimizationProfiles() const { return 1; }
    char const* getBindingName(int index) const { return getIOTensorName(index); }
    bool bindingIsInput(int index) const { return index == 0; }
    bool isShapeBinding(int) const { return false; }
    bool isExecutionBinding(int) const { return true; }
    DataType getBindingDataType(int) const { return {}; }
    TensorFormat getBindingFormat(int) const { return {}; }
};

struct IExecutionContext {
    ICudaEngine engine;
    float* buffers[2];

    ICudaEngine const& getEngine() const { return engine; }
    Dims getTensorShape(char const*) const { return {2, {2, 3}}; }
    void const* getTensorAddress(char const* name) const { return buffers[*name == 'y']; }
    int getOptimizationProfile() const { return 0; }
    Dims getBindingDimensions(int) const { return {2, {2, 3}}; }
    bool getShapeBinding(int, int*) const { return false; }

    void enqueueV3(cudaStream_t stream) {
        stream->work.push_back([this] {
            for (int index = 0; index < 6; ++index) buffers[1][index] = -buffers[0][index];
        });
    }
};
}  // namespace nvinfer1
