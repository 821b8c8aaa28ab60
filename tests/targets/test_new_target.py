"""A target that trtlab has never heard of, defined here alone, gets a verdict, a culprit and a fix."""

from graphs import normal, saved, segmenter
from planted import NoGpu

from trtlab import Case, Investigation
from trtlab.cpu.interpreter import Interpreter
from trtlab.graph import walk
from trtlab.targets.build import Build
from trtlab.targets.runner import Engine, Runner
from trtlab.targets.settings import BuildSettings
from trtlab.targets.target import Capability, Target


class Compiled(Engine):
    """Gets the last row of a pooling with ceil_mode wrong."""

    def __init__(self, model):
        self.interpreter = Interpreter(model)

    def run(self, feeds, profile=0):
        def hook(node, arguments, compute):
            results = compute(arguments)
            if node.op_type == "AveragePool" and walk.attribute(node, "ceil_mode"):
                results[0][..., -1, :] *= 0.5
            return results

        return self.interpreter.run(feeds, hook=hook)


class Compiler(Runner):
    label = "Some compiler"

    def build(self, model, options):
        return Compiled(model)


class Rebuildable(Target):
    capabilities = Capability.RUN_AGAIN | Capability.RUN_CUT_GRAPH | Capability.REBUILD

    def __init__(self, subject):
        build = Build(BuildSettings(subject), Compiler(), subject.model.native, id="compiler")
        super().__init__(build.id, "tensorrt", build.label, build.numerics, build)

    def run(self, feeds):
        return self.build.engine.run(feeds)


class Sealed(Rebuildable):
    capabilities = Capability.RUN_AGAIN


def examined(target, tmp_path, **settings):
    model = segmenter(middle="AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], ceil_mode=1>(r)")
    case = Case.of({"model": saved(model, tmp_path), "inputs": normal(1, 3, 16, 16), **settings})
    with Investigation(case, runner=NoGpu(), targets=[target]) as lab:
        return lab.finish()


def test_it_gets_a_verdict_a_culprit_and_a_fix(tmp_path):
    result = examined(Rebuildable, tmp_path, fix=True)
    assert (result.verdict, result.decisive.backend) == ("mismatch", "compiler")
    assert (result.cause.id, result.cause.proof) == ("operator", "reproduced")
    assert [culprit.op for culprit in result.culprits] == ["AveragePool"]
    assert result.fix.verified
    assert result.summary.startswith("Some compiler gives") and result.cause.summary.startswith("Some compiler")


def test_no_experiment_is_made_that_it_lacks_the_capability_for(tmp_path):
    result = examined(Sealed, tmp_path)
    assert (result.verdict, result.cause.id, result.culprits, result.experiments) == ("mismatch", "unknown", [], [])
