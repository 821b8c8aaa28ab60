# The full GPU stack. From this folder: micromamba create -f environment.yml
name: trtlab
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - jupyterlab>=4
  - ipywidgets>=8
  - ipykernel
  - matplotlib-base>=3.8
  - papermill>=2.6
  - nbconvert>=7
  - numpy>=2
  - scipy
  - pillow>=10
  - pyyaml
  - jinja2
  - platformdirs
  - psutil
  - tqdm
  - filelock>=3.15
  - msgspec>=0.19
  - pycuda
  # These come from their makers' wheels, which bring their own CUDA libraries.
  - pip:
      - torch>=2.9
      - onnx>=1.18
      - onnxruntime-gpu>=1.22
      - tensorrt>=10
      - --editable .
