"""Sizes past which input is refused, and what trtlab allows itself to keep."""

MIB = 2**20
GIB = 2**30

TENSOR_FILE_BYTES = 8 * GIB
TEXT_FILE_BYTES = GIB
YAML_FILE_BYTES = 4 * MIB
YAML_VALUES = 200_000
IMAGE_PIXELS = 150_000_000
NESTING = 32
GRAPH_NODES = 500_000
LOOP_TRIPS = 100_000
BATCH_CASES = 10_000
# What a generator or a DataLoader may give, which waits on the disk.
STREAMED_SAMPLES = 100_000
STREAMED_BYTES = 32 * GIB

# Intermediate tensors held at one time while searching a graph.
KEPT_ACTIVATION_BYTES = GIB
# What runs beside the first may take, where several are made at once.
SIDE_BY_SIDE_BYTES = 768 * MIB
# The worst samples are stored for the gallery and the explorer, as far as they fit.
STORED_SAMPLES = 24
STORED_SAMPLE_BYTES = 256 * MIB
# Labels and the reference's predictions, kept for the next measurement.
KEPT_TRUTHS = 64
KEPT_TRUTH_BYTES = 32 * MIB
# The cache on disk.
CACHE_BYTES = 4 * GIB
