defaults: {model: model.onnx, inputs: x.npy}
cases:
  - {name: right, observed: right.npy}
  - name: wrong
    observed: wrong.npy
    matrix: {tf32: [false]}
