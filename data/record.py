"""Records TensorRT's outputs for the demo cases into recorded/, for machines without a GPU. Needs a GPU.

trtlab demo --out DIR
python data/record.py DIR
"""

import sys
from pathlib import Path

import numpy as np

import trtlab

for folder in sorted(path.parent for path in Path(sys.argv[1]).glob("*/result.json")):
    result, target = trtlab.load(folder), Path(__file__).with_name("recorded") / folder.name
    if result.case.keys() & {"observed", "forecast"}:  # no engine ran
        continue
    target.mkdir(parents=True, exist_ok=True)
    for index, label in enumerate(result.samples):
        np.savez_compressed(
            target / f"{index}-{Path(label).stem.partition(',')[0]}.npz", **result.tensors[index, "tensorrt"]
        )
    print(folder.name, result.environment["TensorRT"], result.environment["GPU"])
