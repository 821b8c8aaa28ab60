defaults: {model: model.onnx, inputs: x.npy}
cases:
  - {name: kit, model: scatter.onnx, inputs: scatter-input.npy, observed: kit-result.npz, task: tensor, fix: true}
  - name: saved
    matrix: {observed: [right.npy, swapped.npy]}
  - {name: secret, observed: swapped.npy, private: true}
