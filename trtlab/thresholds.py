"""The numbers that decide a verdict or a proof, each with its reason.

Limits on work and memory, and how much a page shows, stay with the code that they bound.
"""

# ---- The band: how far an output may lie from the reference ----
# A "draw" is one emulated run. The "spread" of an element is the largest error that the draws gave it.

# How many spreads are allowed: to one element, to the root mean square of one channel, row or column, and to that
# of a whole large tensor. The more values are averaged, the less chance can add to them.
ELEMENT_FACTOR = 6.0
SLICE_FACTOR = 4.0
WHOLE_FACTOR = 2.5
# A slice with fewer elements is too small to average.
SLICE_ELEMENTS = 8
# Healthy outputs fit after a few draws. An alarm has to survive all of them, unless it is beyond doubt.
DRAWS = (2, 6, 16)
# After the second round of draws, no further draw widens the band this many times.
BEYOND_DOUBT_RATIO = 30.0
# Draws may fall far short for some elements by chance, but not for many. Each row has a number of draws, and how many
# elements have to lie how many times beyond the band after those.
BEYOND_DOUBT_ELEMENTS = ((DRAWS[0], 100, 30.0), (DRAWS[0], 1000, 10.0), (DRAWS[1], 1000, 4.0))
# An error this far inside a narrower format's band may be FP32's own, so it is held against that band too.
PERHAPS_FP32_RATIO = 0.1
# Before any draw is made, an output may differ by this share of itself, four last bits of FP32, and count as equal.
FP32_FLOOR = 2.0**-21
# Outputs that were printed count as equal while that cost less than this relative error, which TF32 would too.
PRINTED_AS_EQUAL = 1e-4
# Kernels flush tiny values to zero, each at a size of its own.
AS_GOOD_AS_ZERO = 1e-30
# No part of a tensor is held to less than this share of the tensor's usual error, since draws miss by chance.
QUIETEST_SHARE = 0.05
# Values this many octaves above the rest, such as a mask's -1e9, do not lend their error to the rest.
GAP_OCTAVES = 5
# Values within this many octaves of each other are peers, whose errors are alike.
PEER_OCTAVES = 2
# How far the draws may fall short of the true error: for one element, and on average over its peers.
OWN_SHORTFALL = 4.0
PEERS_SHORTFALL = 2.0
# Quantising tips a few saturated values that no draw did. Up to this share of a tensor may be such values, and each
# may err by this many times the largest spread among values of its kind.
TIPPED_SHARE = 0.002
TIPPED_FACTOR = 2
# A deep model in half precision has a few positions that magnify rounding, each run in its own direction: 19 of the
# 576,000 outputs of Whisper-tiny's encoder lay 2.7 times outside. This share of a tensor may lie so many times outside.
OUTLIER_SHARE = 1e-4
OUTLIER_FACTOR = 4.0
# A quantised graph is judged as a whole against its float source, since a sound calibration may clip single values.
# It may differ by this many times the noise of sound steps, and by what FP32 itself loses.
QUANTIZER_FACTOR = 3.0
FP32_RELATIVE_ERROR = 1e-5

# ---- The band of a quantised output as a whole ----

# The norm of the error may be this many times the largest draw's. With the engine's own scales the emulation gives
# a healthy engine's output almost exactly, and layers that stay in float only lower the error.
OVERALL_FACTOR = 1.5
# The same where the engine's scales are not known.
OVERALL_FACTOR_OTHER_SCALES = 2.0
# A calibration serves many samples, so its ranges may be this many times as wide as these inputs need.
CALIBRATION_HEADROOM = 2.0
# Where the draws' norms scatter widely, the norm may instead lie this many standard deviations above their mean.
OVERALL_DEVIATIONS = 6.0
# An error that fewer elements carry is too much a matter of chance to be judged by its norm.
OVERALL_CARRIERS = 8
# A gain or an offset may be this many times the largest draw's, or else make up this share of that draw's error.
TREND_FACTOR = 3.0
TREND_LEAST_SHARE = 0.5
# Where an output's mean is this many times its standard deviation, one INT8 step is a quarter of that deviation.
# Quantising it would erase its variation, so the band does not excuse that. Fewer values show no variation.
OFFSET_DEVIATIONS = 32
OFFSET_ELEMENTS = 16

# ---- The emulation: what a correct engine may lose ----

# GPU kernels reorder sums and approximate functions, which leaves FP32 this many mantissa bits.
FP32_KERNEL_BITS = 19
# The same where PyTorch is the reference. Its functions are rounded only at their ends, so they are given less.
FP32_PYTORCH_BITS = 17
# Tanh, Gelu and their like are computed from short polynomials.
APPROXIMATED_BITS = 14
# The tails of Gelu and Elu are small differences of large terms, as in 1 + erf(x), and keep those terms' error.
CANCELLING_BITS = 21
# In half precision a sigmoid may be computed from tanh, so that its smallest results are as coarse as those near 1.
# A later product drowns that in its own error, but a head that scales or ranks those results does not.
HALF_SIGMOID_BITS = 11
# Even without TF32, products are summed on tensor cores, which truncate: the error grows by its own size with every
# so many terms. Kernels pad short sums, so that a convolution of three channels has the least gain too.
FP32_SUM_TERMS = 150
FP32_LEAST_GAIN = 2.5
# FP16 tensor cores may keep the running sum in FP16, rounding it after every 16 products. That error equals the
# operands' own rounding at this many terms, and grows with the square root.
FP16_SUM_TERMS = 64
# Measured hardware truncates to TF32. Of the even draws this share does so too, and all others round to nearest.
TF32_TRUNCATING_SHARE = 0.8
# Integer kernels fold scales and biases together, which moves a value by such a share of a quantiser's step.
QUANTIZER_SHIFT_STEPS = (1 / 32, 1 / 8)
# At most this share of that shift moves all of a tensor's values the same way.
QUANTIZER_COMMON_SHIFT = 1 / 8
# The INT8 flag permits and does not force. In every third draw this share of the layers stays in floating point.
INT8_KEPT_IN_FLOAT = 0.25
# Draws of INT8 stretch each grid by a factor in this range, which gives other errors of the same size.
INT8_GRID_STRETCH = (0.85, 1.15)

# ---- Near-ties: when another choice by TopK, NMS or a threshold is as right as the reference's ----

# The share by which an engine's overlap of two boxes may differ from the reference's, even for equal boxes.
IOU_NUDGE = 0.005
# How many spreads a score may move. Two scores seldom both go to the edge of their bands in opposite directions,
# and the eight coordinates of two boxes never do.
SCORE_PLAY_ALONE = ELEMENT_FACTOR
SCORE_PLAY_IN_A_PAIR = SLICE_FACTOR
BOX_PLAY = 2.0
# The draws that measure the spread of the scores.
TIE_DRAWS = 8
# Runs in which every choice may flip. They lose up to two bits more than an engine, so that a few show every flip.
TIE_FREE_RUNS = 15
# So many rows are not in order by chance, and rows with so many varied columns are not equal by chance.
ORDERED_ROWS = 8
DISTINCT_ROW_COLUMNS = 3

# ---- Replays: when an experiment on the CPU proves a cause ----

# A replay may leave this share of the distance to the wrong output. A wide band alone would let any guess pass.
REPLAY_CLOSER = 0.35
# A value at the very end of the range overflows in one engine and not in the next, as one of T5's 1,408 tokens did.
# So an emulated overflow that leaves this share, about one value in 70, need not fit in the band as well.
OVERFLOW_CLOSER = 0.2
# A rival explanation is ruled out if it is this many times as far from the wrong output, and more than noise away.
CLEARLY_CLOSER = 2.0
SAME_DISTANCE = 1e-6
# Values below this share of the largest are saturated. Activations are approximated there, and no two runtimes agree.
SATURATED_SHARE = 1e-3
# A scale and an offset are fitted for each channel only where a channel has this many values.
FITTED_CHANNEL_VALUES = 8
# A model seldom damps a change of its input more than this many times, so a larger change gives no slight error.
SLIGHT_MISTAKE_DAMPING = 30.0
# Up to this error ÷ band, the band is too wide to prove a mistake, and it is held against emulated rounding instead.
SLIGHT_MISTAKE_RATIO = 3.0
# The odds that an unrelated fault gives the same label, or the same saturated value.
LUCKY_LABEL = 0.3
# A replay is no proof if the odds that some guess hit by luck are above this.
BELIEVED_LUCK = 0.01
# Outputs with fewer different values are so coarse that unrelated faults may well give the same.
TELLING_VALUES = 32

# ---- The verdict: passes that are in doubt, and second experiments ----

# An error is a format's own if it has this correlation with that format's emulated error.
ALIKE_CORRELATION = 0.3
# That correlation must also be this many times what chance gives.
CORRELATION_BEYOND_CHANCE = 3.0
# Further draws seldom widen a band this many times, so outputs so far outside get no hint at its format.
HINTED_FORMAT_RATIO = 4.0
# An error within this factor of the band's edge is settled by a run in plain FP32, whichever way that points.
PLAIN_FP32_MARGIN = 3.0
# Past this relative width, the page warns that a small fault could hide in the band.
WIDE_BAND = 0.25
# Once the relative error times the relative band passes this, a quantiser's noise could hide any fault.
QUANTIZER_TOO_WIDE = 0.1
# Below this score of the reference, the labels or the preprocessing are more likely wrong than the model.
SUSPICIOUS_METRIC = {"top1": 0.3, "top5": 0.4, "miou": 0.25, "dice": 0.3, "map": 0.05, "map50": 0.1, "f1": 0.1}
# That fewer images all lose happens by chance more than one time in twenty.
FEWEST_IMAGES_FOR_INTERVAL = 6
# The band cannot tell once the relative error times the relative band passes this: an error of a third in a band
# of a third, or of a tenth in a band as wide as the values. An error below a hundredth speaks for itself.
TOO_WIDE = 0.1
SMALL_ERROR = 0.01
# FP32 leaves about this much of a result that cancels to zero, whose relative error means nothing.
FP32_RESIDUE = 1e-3

# ---- Mistakes of the calling code ----

# Batch rows look left over from another input if they hold this many values, enough to compare their spread, and
# each has the second figure's share of them wrong.
STALE_VALUES = 8
STALE_SHARE = 0.6
# A dumped input is right within FP16's last bit of each value, plus what another order of arithmetic loses of the peak.
DUMP_OWN_SHARE = 2.0**-10
DUMP_PEAK_SHARE = 1e-5
# A tail of one value shows an unwritten buffer if it fills a row, or this share of the output. A shorter one is as
# likely a fault at the border.
UNWRITTEN_SHARE = 1 / 16
# A single value is no tail that was left unwritten.
UNWRITTEN_VALUES = 2
# Nor is a value that the right output holds in more than this share of its places.
NATURAL_FILLER_SHARE = 0.1
# The share of a tensor's spread that a geometry may leave unexplained: to be the one, and to end the search.
GEOMETRY_RECOGNISED = 0.2
GEOMETRY_EXACT = 1e-3
# How many times closer a replay has to come, to be worth a further mistake or a misreading.
CLOSER_FOR_EACH_MISTAKE = 1.2
CLOSER_FOR_A_MISREADING = 2.0
# A fit needs this many output values for each of its parameters, or it would fit anything.
VALUES_FOR_EACH_PARAMETER = 1.5
# A fit has to leave this many times less of the wrong result than of one that its family did not cause.
BEYOND_IMITATION = 3.0
# A part of an output with fewer different values would fit many layouts.
LAYOUT_LEVELS = 8
# Fewer values, read in another type, could be right by chance.
DTYPE_VALUES = 4
# How much of the distance between the two inputs a mistake may leave: to be it, and to be named as like it.
INPUT_SAME_SHARE = 0.02
INPUT_ALIKE_SHARE = 0.5
# A replay that leaves this share of the distance proves nothing, but comes too near to go unnamed.
SUSPECTED_CLOSER = 0.6

# ---- Repeats: how often an engine is run or built again ----

# Further builds, of which one has to be right for the builder's choice of kernels to be blamed.
KERNEL_CHOICE_BUILDS = 2
# Further runs that have to give the same output for an engine to count as steady.
STEADY_RUNS = 3
# Inputs that the search never saw, on which a fix has to hold too.
UNSEEN_INPUTS = 3
# Further builds that have to be right, where the builder's choice of kernels decides whether the fault shows.
FIX_REBUILDS = 2

# ---- The search: which nodes are blamed ----

# A healthy kernel may round this many times more than was emulated. Such an error is not named beside a fault that is
# the second figure times as far outside its band.
FAINT_RATIO = 3.0
FAR_WORSE_FACTOR = 10.0
# A second build has the same fault if it leaves this share of the distance to the wrong output. That is more than a
# replay may, since a wrong kernel often holds a race.
REBUILD_CLOSER = 0.7
# The onnx package's reference implementation agrees with an engine if it leaves this share of that distance.
SPECIFICATION_CLOSER = 0.05
# Where steps are coarse, no two INT8 engines err alike. An output may be this many times as far from an emulated
# engine as that is from another.
INT8_SCATTER_FACTOR = 1.5
# A layer whose two scales differ by less than this share shows nothing if it skips its rescaling.
SAME_SCALE_SHARE = 0.01
# An engine file holds a weight if it has this share of its sampled values, and lacks it below the second figure.
# Between the two, some values may be there by chance, or the builder may have changed some.
WEIGHT_PRESENT_SHARE = 0.9
WEIGHT_ABSENT_SHARE = 0.5
# An engine file below this share of a fresh one's size is taken for another precision, so missing weights say nothing.
SMALLER_ENGINE_SHARE = 0.75

# ---- A deployed graph against its source ----

# How far apart two tensors may be and still count as one, by the format that the deployed graph keeps its weights in.
MATCHING_DISTANCE = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1, "quantized": 0.3}
# The graphs agree again after a swap of tensors if it leaves this share of the distance between them.
MATCHING_CLOSER = 0.25
# A sound Q/DQ pair loses less than this share of a tensor. A weight's channel that loses the second has too few levels.
SOUND_QUANTIZER_LOSS = 0.05
COARSE_CHANNEL_LOSS = 0.2

# ---- Range and quantiser scales ----

# A value this far below a format's smallest normal one has lost four bits, which is worth an experiment.
UNDERFLOW_FACTOR = 16
# Constants this large stand for "minus infinity" in masks, so the largest value of a narrower format serves as well.
MASK_SENTINEL = 1e9
# Scales are to blame if their error is this many times a fresh calibration's, and either this much of the metric
# is lost to them or their relative error is this large.
BAD_SCALES_FACTOR = 3.0
BAD_SCALES_METRIC_LOSS = 0.01
BAD_SCALES_ERROR = 0.1
# Unknown scales are suspected if ranges that are too narrow or too wide leave at most this share of the distance.
SUSPECT_SCALES_LEFT = 0.7
# A fix keeps FP32's range wherever a tensor would overflow at this many times its size, since other inputs give more.
RANGE_HEADROOM = 4.0
# For the same reason, a fix must do no harm even if its error were this many times as large.
FIX_MARGIN = 3.0
# An engine is faster than FP32 if it saves this share of the time. Timings of small engines vary by less.
LEAST_GAIN = 0.1
# A fix that keeps this share of what half precision gains over FP32 ends the search for a faster one.
KEPT_GAIN = 0.8
# An input's calibrated range fits if it is within this factor of the input's peak.
INPUT_RANGE_FITS = 1.6
# Stored integers were made from float weights that lie within this many steps of them: half a step, and rounding.
ROUNDED_WEIGHT_STEPS = 0.51

# ---- EfficientNMS's box_coding ----

# Fewer boxes do not show how they are coded.
CODING_BOXES = 16
# A head seldom gives corners that are inside out. Centres and sizes look so wherever a box is smaller than its place.
INSIDE_OUT_SHARE = 0.5

# ---- Harm: when a difference changes the user's answer, whatever explains it ----
# A tensor's "variation" is the standard deviation of the reference's values, so that an offset hides nothing.

# Among many samples, a few always lie so near a decision that rounding tips it. This share of them may be harmed.
HARMED_SAMPLES_SHARE = 0.02
# The root mean square error that a tensor may have, as a share of its variation. It is a cosine similarity of 0.99.
# benchmarks/harm_limits.py shows how far below it trained models stay.
HARM_ERROR = 0.14
# The same for one part of a tensor, such as a channel or a few positions. Of many parts, some err more by chance.
HARM_PART_ERROR = 0.35
# A part has at least this many values, and is taken to vary by at least this share of what the whole tensor does.
HARM_PART_VALUES = 64
HARM_PART_VARIATION = 0.5
# A tensor is taken to vary by at least this share of its mean, since FP16 cannot hold less. Probabilities are taken
# to vary by at least the second figure, since nobody acts on less.
LEAST_VARIATION = 0.01
LEAST_PROBABILITY_VARIATION = 0.05
# Fewer values than this show no variation. Their size stands for it, and is at least the second figure, since one
# value may be near zero by chance.
FEW_VALUES = 8
FEW_VALUES_VARIATION = 0.1
# A tensor that is this small throughout is what FP32 leaves of a result that cancels, and one that varies by less than
# this share of its size is constant. Both are judged as few values are.
CANCELLED_SIZE = 1e-5
# A value below this that fills places in a tensor, such as a mask's -1e9, only has to stay far below the rest.
FILL_VALUE = -1e4
# This share of a tensor's values may jump, as they do at a threshold, while the others stay in place.
JUMPING_SHARE = 0.01
# Scores are nearly equal within this difference of probability, or of logits (0.5 against 0.6), or within this share
# of their variation.
TIED_PROBABILITY = 0.1
TIED_LOGIT = 0.4
TIED_VARIATION = 0.2
# Where the scores behind a choice are no output, this share of the labels or listed rows, and always one, may change.
UNSEEN_TIES_SHARE = 0.1
# A row of a list is the same row if it is this near, as a share of its columns' variation.
SAME_ROW_ERROR = 0.05
# The share of a class's area that may change. A small class may change by the second figure times the root of its
# area, which is one pixel along half of its edge. A mask without scores may also change in the third figure's share
# of the image, since near-ties scatter such pixels.
HARM_MASK_SHARE = 0.1
MASK_EDGE_PIXELS = 2.0
MASK_SCATTERED_SHARE = 0.001
# A box is lost or new if it crosses the threshold and its score moves by more than this.
HARM_BOX_SCORE = 0.15
# A box is still there if one overlaps it by this IoU: suppression at 0.45 may keep either of two such boxes.
BOX_FOUND_IOU = 0.4
# A box with a side below this share of its coordinates, about a pixel in 500, has no IoU to speak of.
SMALLEST_BOX_SIDE = 0.002
# The median IoU of the boxes that are still there, as in COCO's strict AP75.
HARM_BOX_IOU = 0.75
# A list of this many boxes shows by its lowest score where the model cuts it. A shorter one is cut at 0.5 at most.
BOXES_SHOWING_CUT = 5
USUAL_BOX_CUT = 0.5
# How far a keypoint may move, as a share of the points' extent, as in PCK@0.05.
HARM_KEYPOINT_SHARE = 0.05
# Keypoints that score less are not drawn, unless the user sets a threshold.
SHOWN_KEYPOINT_SCORE = 0.25

# ---- A watched program: whether a call got what it should ----

# An input is the right one within this share of each value, one step of FP16, plus this share of its largest value,
# since preprocessing in another order of arithmetic changes the last digits.
SAME_INPUT = 2.0**-10
SAME_INPUT_OF_PEAK = 1e-5
# Among several calls, one was meant for a sample if their values correlate by this much, whatever their scale.
# Two different photographs often reach 0.5.
ALIKE_INPUTS = 0.9
# A state was carried if its relative error is below this. A round trip through BF16 costs up to 0.004.
SAME_STATE = 0.005
# Wrong values that equal the call before are a stale frame if this many differ from each other. Padding has few.
STALE_VALUES = 5

# ---- Final results: when a picture or a list of boxes that a program wrote is the model's ----

# A replay that gives a picture is proof only if this many of its pixels were wrong, and are not of one class.
TELLING_PIXELS = 24
# A picture of values tells something only if it has this many levels.
PICTURE_LEVELS = 16
# A picture is a black and white mask if this share of it is nearly black or white.
BLACK_AND_WHITE_SHARE = 0.8
# What a resizing filter that was not tried may change: this share of the pixels at a mask's edges, and a map's values
# by this share of their neighbours' range.
RESIZED_EDGE_SHARE = 0.05
RESIZED_VALUE_SHARE = 0.25
# A box that a program wrote is the model's if it has the same class, overlaps it by this IoU, and scores this nearly
# the same. That leaves room for half precision, and for another library's resizing of the photograph.
SAME_BOX_IOU = 0.9
SAME_BOX_SCORE = 0.05
# A program that wrote this many boxes may have stopped at its limit.
FULL_LIST_BOXES = 100
