import subprocess
import sys

PROGRAM = """
import sys
from trtlab.base.startup import import_onnx_ir
import_onnx_ir()
import onnx_ir as ir
size = ir.SymbolicDim("batch")
print("sympy" in sys.modules, (size * 2 + 1).evaluate({"batch": 3}), "sympy" in sys.modules)
"""


def test_sympy_is_imported_only_when_onnx_ir_computes_with_a_size():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "7", "True"]
