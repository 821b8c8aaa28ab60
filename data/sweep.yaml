# Stride by precision, and the GridSample modes. Run it before and after an upgrade, the second time with --baseline.
cases:
  - name: conv
    model: models.py:strided_conv
    shapes: input:1x64x33x33
    task: tensor
    matrix:
      model_args.stride: [1, 2]
      precision: [fp32, fp16, bf16]

  - name: grid-sample
    model: models.py:warp
    shapes: image:1x3x24x24,grid:1x16x16x2
    opset: 20
    task: tensor
    matrix:
      model_args.mode: [bilinear, nearest, bicubic]
      model_args.padding: [zeros, border]
