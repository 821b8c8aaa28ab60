"""A pass of ONNX Runtime's optimiser changes the result."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.minimize import minimize
from trtlab.diagnose.search.narrowing import Search
from trtlab.diagnose.search.probe import Prober
from trtlab.result import Cause, Finding
from trtlab.targets.ort import OrtBuilder, Session
from trtlab.targets.runner import BuildOptions, EngineFailure

LEVELS = ("ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL")
# ONNX Runtime has no way to list its passes, and ignores names that it does not know.
PASSES = """
    LayerNormFusion LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion SkipLayerNormFusion
    EmbedLayerNormFusion AttentionFusion GroupQueryAttentionFusion GeluFusion GeluFusionL1 GeluFusionL2 BiasGeluFusion
    FastGeluFusion QuickGeluFusion GeluApproximation BiasSoftmaxFusion BiasDropoutFusion MatMulAddFusion
    MatMulScaleFusion MatmulTransposeFusion MatMulActivationFusion MatMul_BatchNormalization_Fusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion GemmActivationFusion GemmSumFusion GemmTransposeFusion
    ConvActivationFusion ConvAddActivationFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion ReshapeFusion
    GatherToSliceFusion GatherSliceToSplitFusion DivMulFusion NotWhereFusion FuseReluClip ReluQuantRewrite
    ClipQuantRewrite LabelEncoderFusion NoopElimination EliminateIdentity EliminateSlice EliminateDropout
    UnsqueezeElimination ExpandElimination CastElimination CastChainElimination PreShapeNodeElimination
    CommonSubexpressionElimination ConstantSharing ConstantFolding DoubleQDQPairsRemover QDQPropagationTransformer
    QDQSelectorActionTransformer QDQFinalCleanupTransformer QDQS8ToU8Transformer WeightBiasQuantization
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider NchwcTransformer NhwcTransformer
    FuseFp16InitializerToFp32NodeTransformer Level1_RuleBasedTransformer Level2_RuleBasedTransformer
""".split()  # noqa: SIM905


def explain(evidence: Evidence) -> Diagnosis:
    """Finds the fewest passes without which the run is right, and searches for the nodes that they spoil."""
    trial = evidence.trial

    def right(level: str = "ORT_ENABLE_ALL", disabled: Collection[str] = ()) -> bool:
        with suppress(EngineFailure):
            return trial.band.judge(Session(evidence.model.graph, level, disabled).run(trial.feeds)).inside
        return False

    if right(disabled=PASSES):
        passes = minimize(PASSES, lambda some: right(disabled=some))
        blamed = f"ONNX Runtime's optimiser, with {' and '.join(passes)},"
        python = f"ort.InferenceSession(path, disabled_optimizers={passes})"
    elif level := next(filter(right, LEVELS), None):
        passes = [level]
        blamed = f"A pass of ONNX Runtime above {level}"
        python = f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}"
    else:
        summary = "ONNX Runtime's run of the whole graph differs from its CPU kernels run one by one."
        finding = Finding("onnxruntime", Cause("unknown", "suspected", summary))
        return Diagnosis(finding, ["ONNX Runtime is also wrong with its optimiser off."])
    setting = "set" if passes[0] in LEVELS else "off"
    experiment = f"With {' and '.join(passes)} {setting}, ONNX Runtime is right."
    options = BuildOptions(trial.band.numerics)
    prober = Prober(OrtBuilder(), evidence.model.graph, trial.feeds, options, 10 * evidence.case.budget)
    faults = Search(prober, expose=False).run()
    nodes = [node for fault in faults for node in fault.nodes]
    summary = f"{blamed} rewrites the graph into one that computes something else. That is no fault of TensorRT's."
    cause = Cause("ort-optimizer", "cured", summary, {"Python": python})
    finding = Finding("onnxruntime", cause, [evidence.culprit(node, cause=cause.id) for node in nodes[:3]])
    return Diagnosis(finding, [experiment], prober, faults, passes=passes)
