"""Gives the verdict and stops, for tests that need no diagnosis."""

from planted import PlantedRunner

from trtlab import Case, Investigation
from trtlab.storage import store


def judged(model, inputs, runner=None, out=None, **settings):
    with Investigation(Case.of({"model": model, "inputs": inputs, **settings}), None, runner or PlantedRunner()) as lab:
        result = lab.infer()
    if out:
        store.save(result, out)
    return store.load(out) if out else result
