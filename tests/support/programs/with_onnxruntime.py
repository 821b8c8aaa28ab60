"""python with_onnxruntime.py MODEL FRAMES.npy cpu|cuda|rtx right|bgr. Uses `run` and I/O binding in turn."""

import sys

import numpy as np

model, frames, provider, how = sys.argv[1:]
if provider == "cuda":
    import torch  # noqa: F401 - it brings cuDNN
import onnxruntime as ort  # noqa: E402

if provider == "rtx":
    import onnxruntime_ep_nv_tensorrt_rtx as rtx

    ort.register_execution_provider_library(rtx.get_ep_name(), rtx.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices([item for item in ort.get_ep_devices() if item.ep_name == rtx.get_ep_name()], {})
    session = ort.InferenceSession(model, options)
else:
    session = ort.InferenceSession(model, providers=[f"{provider.upper()}ExecutionProvider"])

device = "cuda" if provider == "cuda" else "cpu"
for number, frame in enumerate(np.load(frames)):
    frame = np.ascontiguousarray(frame[:, ::-1] if how == "bgr" else frame)
    if number % 2:
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(frame, device))
        binding.bind_output("y", device)
        session.run_with_iobinding(binding)
        (result,) = binding.copy_outputs_to_cpu()
    else:
        (result,) = session.run(None, {"x": frame})
    print(f"{result.sum():.2f}")
