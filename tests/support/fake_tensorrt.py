"""Stand-ins for CUDA's driver and TensorRT's runtime, in which queued work waits until its stream is synchronised.

Device memory is host memory, and the engine is a NumPy function. They test the recorder, and are no TensorRT.
"""

import ctypes
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

_TYPES = {"float32": "FLOAT", "float16": "HALF", "int32": "INT32"}


class Driver:
    def __init__(self):
        self.queues = defaultdict(list)
        self.capturing = set()
        self.synchronized = []
        self.host_blocks = []
        self._events = []

    def upload(self, buffer, array, stream):
        self.queues[stream].append(lambda: np.copyto(buffer.reshape(-1)[: array.size], array.reshape(-1)))

    def synchronize(self, stream):
        self.synchronized.append(stream)
        while self.queues[stream]:
            self.queues[stream].pop(0)()

    def cuCtxGetCurrent(self, context):
        context._obj.value = 1

    def cuStreamCreate(self, stream, flags):
        assert flags == 1, "a blocking stream would wait for the program's"
        stream._obj.value = 999

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = stream.value in self.capturing

    def cuStreamSynchronize(self, stream):
        self.synchronize(stream.value)

    def cuMemHostAlloc(self, pointer, size, flags):
        self.host_blocks.append(ctypes.create_string_buffer(size.value))
        pointer._obj.value = ctypes.addressof(self.host_blocks[-1])

    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        self.queues[stream.value].append(lambda: ctypes.memmove(target, source, size.value))

    def cuEventCreate(self, event, flags):
        self._events.append(threading.Event())
        event._obj.value = len(self._events)

    def cuEventRecord(self, event, stream):
        self.queues[stream.value].append(self._events[event.value - 1].set)

    def cuEventSynchronize(self, event):
        assert threading.current_thread() is not threading.main_thread(), "the program must not wait"
        return not self._events[event.value - 1].wait(10)

    def _ignore(self, *arguments):
        return 0

    cuCtxAttach = cuCtxSetCurrent = cuThreadExchangeStreamCaptureMode = _ignore
    cuEventDestroy_v2 = cuStreamDestroy_v2 = _ignore


def named(name):
    return SimpleNamespace(name=name)


def view(address, like):
    memory = (ctypes.c_char * like.nbytes).from_address(address)
    return np.frombuffer(memory, like.dtype).reshape(like.shape)


def library(driver, compute, example, bindings=False):
    """A module whose engines give y = compute(x). With `bindings` it is like TensorRT 8.2, and has two profiles."""
    tensors = {"x": example, "y": compute(example)}
    names = list(tensors)

    class Named:
        num_io_tensors = 2
        layout = "LINEAR"

        def get_tensor_name(self, index):
            return names[index]

        def get_tensor_mode(self, name):
            return named("INPUT" if name == "x" else "OUTPUT")

        def get_tensor_format(self, name):
            return named(self.layout)

        def get_tensor_dtype(self, name):
            return named(_TYPES[tensors[name].dtype.name])

        def get_tensor_location(self, name):
            return named("DEVICE")

    class Bindings:
        num_bindings = 4
        num_optimization_profiles = 2

        def get_binding_name(self, index):
            return names[index] if index < 2 else f"{names[index - 2]} [profile 1]"

        def binding_is_input(self, index):
            return index % 2 == 0

        def is_shape_binding(self, index):
            return False

        def get_binding_format(self, index):
            return named("LINEAR")

        def get_binding_dtype(self, index):
            return named(_TYPES[tensors[names[index % 2]].dtype.name])

    class IExecutionContext:
        active_optimization_profile = 1 if bindings else 0
        refuses = False

        def __init__(self, engine):
            self.engine = engine
            self.addresses = {}
            # What another stream does while the engine runs.
            self.meanwhile = lambda: None

        def get_input_consumed_event(self):
            return 0

        def get_tensor_address(self, name):
            return self.addresses[name]

        def get_tensor_shape(self, name):
            return tensors[name].shape

        def get_binding_shape(self, index):
            return tensors[names[index % 2]].shape

        def execute_async_v3(self, stream_handle):
            return self._queue(self.addresses["x"], self.addresses["y"], stream_handle)

        def execute_async_v2(self, bindings, stream_handle, input_consumed=None):
            return self._queue(*bindings[-2:], stream_handle)

        def execute_v2(self, bindings):
            self._run(*bindings[-2:])
            return True

        def _queue(self, x, y, stream):
            if not self.refuses:
                driver.queues[stream].append(lambda: self._run(x, y))
            return not self.refuses

        def _run(self, x, y):
            result = compute(view(x, tensors["x"]))
            self.meanwhile()
            view(y, tensors["y"])[...] = result

    class Runtime:
        def deserialize_cuda_engine(self, serialized_engine):
            return Bindings() if bindings else Named()

    return SimpleNamespace(Runtime=Runtime, IExecutionContext=IExecutionContext)


def finish():
    """Waits for the recorder's threads, as Python does at exit."""
    for thread in threading.enumerate():
        if thread.name.endswith("(_wait)"):
            thread.join()
