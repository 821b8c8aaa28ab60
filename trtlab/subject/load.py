"""Loads the model that a case names, and exports it if it is not ONNX yet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trtlab.errors import InputError
from trtlab.feed.deployment import Deployment
from trtlab.feed.watched.calls import Interface
from trtlab.feed.watched.samples import samples_of
from trtlab.graph import walk
from trtlab.subject.deployed import load_deployed
from trtlab.subject.model import Model, TorchOrigin, read_graph
from trtlab.subject.subject import Subject


def load_subject(deployment: Deployment, export_opset: Callable[[], int | None]) -> Subject:
    """Returns the case's model and samples, ready to be examined.

    Args:
        deployment: The case, completed from the user's trtexec command.
        export_opset: Gives the opset that the parser needs. It may wait for TensorRT, so it is asked last.

    Raises:
        ExportError: PyTorch cannot export the model.
        InputError: The model or its samples cannot be used.
    """
    case = deployment.case
    if case.deployed:
        return _deployed(deployment)
    if case.is_onnx:
        model = Model(read_graph(Path(case.model)))
        outputs = [spec.name for spec in walk.output_specs(model.graph)]
        interface = Interface(model.inputs, outputs, file=Path(case.model))
        return Subject(deployment, model, samples_of(deployment, interface))
    return _exported(deployment, export_opset)


def _deployed(deployment: Deployment) -> Subject:
    subject = Subject(deployment, *load_deployed(deployment))
    try:
        _ = subject.reference.lack
    except InputError as error:
        raise InputError(
            f"The source takes this input, and the deployed graph does not. {error} If they are right, a trace or a "
            "simplifier froze a shape: export again with that axis dynamic, and simplify without input shapes."
        ) from None
    return subject


def _exported(deployment: Deployment, export_opset: Callable[[], int | None]) -> Subject:
    from trtlab.export.load import load_module
    from trtlab.export.recall import export_or_recall
    from trtlab.export.torch_model import TorchModel
    from trtlab.export.user_code import UserCode

    case = deployment.case
    code = UserCode.of(case)
    as_given = TorchModel(load_module(case, code), code=code)
    interface = Interface(as_given.inputs, optional=as_given.optional, float_type=as_given.float_type())
    samples = samples_of(deployment, interface)
    in_eval = as_given.settled(samples.first)
    exported, case = export_or_recall(in_eval, samples.first, case, export_opset())
    model = Model(exported.model, TorchOrigin(as_given, in_eval, exported))
    return Subject(replace(deployment, case=case), model, samples)
