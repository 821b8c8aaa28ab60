# `trtlab demo` runs these. Without a GPU, each is judged on its outputs in recorded/.
cases:
  # At opset 18 the exporter spells GroupNorm with InstanceNormalization, which TensorRT gets right.
  - name: unet-healthy
    model: unet.py:build
    inputs: images
    opset: 18

  # At opset 21 the same weights are exported with GroupNormalization.
  - name: unet-faulty
    model: unet.py:build
    inputs: images/coins.png
    opset: 21
    fix: true

  - name: conv-stride2-fp16
    model: models.py:strided_conv
    shapes: input:1x64x33x33
    precision: fp16
    task: tensor

  - name: conv3d
    model: models.py:conv3d
    shapes: input:1x1x12x24x24

  - name: keypoints-dynamic
    model: models.py:keypoints
    inputs: keypoints-input.npz
    dynamic_axes: image:0,1,2
    min_shapes: image:1x32x32x3
    max_shapes: image:3x192x192x3

  # What `trtlab kit` brought back from TensorRT 8.6.0 on an H100. It holds inner tensors, so even without a GPU
  # the result has each node's error.
  - name: scatter-kit
    model: scatter.onnx
    inputs: scatter-input.npy
    observed: recorded/scatter-kit/kit-result.npz
    task: tensor

  # An INT8 engine of TensorRT 8.6.0, recorded on an H200. It was calibrated on images a quarter as bright as these.
  - name: int8-dark
    model: shapes/model.onnx
    inputs: shapes/images
    labels: shapes/labels
    class_names: background,circle,square,cross
    precision: int8
    calibration: shapes/dark.cache
    observed: recorded/int8-dark

  # A forecast needs no GPU and no recording: the engine is emulated.
  - name: encoder-forecast
    model: models.py:growing_encoder
    shapes: tokens:1x12x32
    precision: fp16
    task: tensor
    forecast: true
    fix: true
