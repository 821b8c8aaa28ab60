"""Runs a model on this machine's TensorRT, and writes one file to take back to trtlab.

    python3 kit.zip [RESULT.npz]

It needs Python 3.6, numpy and TensorRT. It installs nothing, and opens no connection.
"""

import importlib
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

FORMAT = 1
RESULT = "kit-result.npz"

try:
    import numpy as np
except ImportError as error:
    sys.exit(f"The kit needs NumPy beside TensorRT, and it does not import: {error}")
agent: Any = importlib.import_module("agent")
Arrays = Dict[str, np.ndarray]


class Kit:
    """The unpacked kit, and the archive that its findings go into."""

    def __init__(self, folder: Path, archive: zipfile.ZipFile) -> None:
        self.folder, self.archive = folder, archive
        self.job = json.loads((folder / "job.json").read_text())
        self.samples = range(len(self.job["origin"]["sample_digests"]))
        self._workers: Dict[Tuple[str, bool], Any] = {}
        self._library = ""

    def run(self) -> Dict[str, Any]:
        """Builds and runs the engines, and returns what describes the arrays that it stored."""
        hello = self._worker(self.job["ways"][0]["engines"][0]).call("hello", 0)[0]
        self._library = hello["library"]
        print("Found {}.".format(hello["environment"]["TensorRT"]), flush=True)
        if hello["lack"]:
            raise agent.Failure("unavailable", hello["lack"])
        way = next(way for way in self.job["ways"] if way["typing"] in hello["typings"])
        release = agent.release_numbers(hello["version"]) if self._library == "tensorrt" else ()
        capability = hello["environment"].get("compute capability", "")
        for engine in way["engines"]:
            engine["options"], _ = agent.as_trtexec_reads(engine["options"], release, capability)
        main, errors = self._record(way["engines"][0], "Building the engine")
        if main["failure"] and main["failure"]["kind"] == "unavailable":
            raise agent.Failure(**main["failure"])
        found = {"format": FORMAT, "origin": self.job["origin"], "hello": hello, "engines": [main]}
        if main["failure"]:
            return found
        found["engines"] += [self._record(engine, "Building it in plain FP32")[0] for engine in way["engines"][1:]]
        return {**found, **self._probe(way, int(np.argmax(errors)), max(errors) > 1)}

    def close(self) -> None:
        """Ends the workers."""
        for worker in self._workers.values():
            worker.stop()

    def store(self, member: str, array: np.ndarray) -> None:
        """Writes the array straight into the archive, since a device has little memory."""
        with self.archive.open(f"{member}.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array(file, array, allow_pickle=False)

    def _record(self, engine: Dict[str, Any], words: str) -> Tuple[Dict[str, Any], List[float]]:
        """Builds an engine and runs it on each sample. Returns what describes that, and each sample's error."""
        print(f"{words}. That may take minutes.", flush=True)
        found: Dict[str, Any] = {"built": None, "failure": None, "log": "", "outputs": []}
        found["numerics"] = engine["options"]["numerics"]
        errors = []
        try:
            found["built"], found["log"] = self._build(engine, [])
            for sample in self.samples:
                outputs = self._infer(engine, found["built"], sample)
                found["outputs"].append(self._stored(outputs, found["built"]))
                errors.append(self._error(outputs, found["built"], sample))
            self._worker(engine).call("release", agent.START_SECONDS, handle=found["built"]["handle"])
        except agent.Failure as failure:
            print(failure.message, flush=True)
            found["failure"] = vars(failure)
        return found, errors

    def _probe(self, way: Dict[str, Any], sample: int, is_wrong: bool) -> Dict[str, Any]:
        """Records the inner tensors of one sample. If exposing them makes a wrong engine right, finds which does."""
        engine, probes, curing = way["engines"][0], [], None
        for number, names in enumerate(way["groups"], 1):
            print("Building it with inner tensors as outputs, {} of {}.".format(number, len(way["groups"])), flush=True)
            run = self._exposing(engine, names, sample)
            if run:
                probes.append(self._stored(*run))
                if is_wrong and curing is None and self._error(*run, sample) <= 1:
                    curing = self._curing_tensor(engine, names, sample)
        return {"probed_sample": sample, "probes": probes, "curing_tensor": curing}

    def _curing_tensor(self, engine: Dict[str, Any], names: List[str], sample: int) -> str:
        """Returns the first of `names` whose exposure, with those before it, makes the engine right."""
        print("That made the engine right, so a fusion is wrong. Narrowing it down.", flush=True)
        low, high = 0, len(names)
        while high - low > 1:
            middle = (low + high) // 2
            run = self._exposing(engine, names[:middle], sample)
            if run and self._error(*run, sample) <= 1:
                high = middle
            else:
                low = middle
        return names[high - 1]

    def _exposing(self, engine: Dict[str, Any], names: List[str], sample: int) -> Optional[Tuple[Arrays, Any]]:
        """Returns the outputs and the description of an engine that exposes `names`, or None if it fails."""
        try:
            built = self._build(engine, names)[0]
            outputs = self._infer(engine, built, sample)
            self._worker(engine).call("release", agent.START_SECONDS, handle=built["handle"])
        except agent.Failure as failure:
            print(failure.message, flush=True)
            return None
        return outputs, built

    def _build(self, engine: Dict[str, Any], exposed: List[str]) -> Tuple[Dict[str, Any], str]:
        model, options = self.folder / engine["folder"] / "model.onnx", {**engine["options"], "expose": exposed}
        return self._worker(engine).call("build", options["timeout"], model=model.read_bytes(), options=options)

    def _infer(self, engine: Dict[str, Any], built: Dict[str, Any], sample: int) -> Arrays:
        request = {"handle": built["handle"], "feeds": self._arrays("inputs", sample)}
        return self._worker(engine).call("run", engine["options"]["timeout"], **request)[0]

    def _error(self, outputs: Arrays, built: Dict[str, Any], sample: int) -> float:
        """Returns the largest error over what rounding allows. It only steers the kit: trtlab gives the verdict."""
        worst, allowed = 0.0, self._arrays("allowed", sample)
        for name, want in self._arrays("expected", sample).items():
            got = agent.as_numbers(outputs[name], built["tensors"][name])
            if got.shape != want.shape:
                return float("inf")
            with np.errstate(all="ignore"):
                ratio = np.abs(got.astype(np.float64) - want) / allowed[name]
            is_equal = (got == want) | ((got != got) & (want != want))
            ratio = np.where(np.isnan(ratio), np.inf, ratio)
            ratio = np.where(is_equal, 0, ratio)
            worst = max(worst, float(ratio.max()) if ratio.size else 0.0)
        return worst

    def _stored(self, outputs: Arrays, built: Dict[str, Any]) -> Dict[str, Any]:
        stored = {}
        for name, array in outputs.items():
            member = f"array-{len(self.archive.namelist())}"
            self.store(member, array)
            stored[name] = {"member": member, "dtype": built["tensors"][name]["dtype"]}
        return stored

    def _arrays(self, kind: str, sample: int) -> Arrays:
        with np.load(str(self.folder / kind / f"{sample}.npz")) as file:
            return {name: file[f"arr_{index}"] for index, name in enumerate(self.job["names"][kind])}

    def _worker(self, engine: Dict[str, Any]) -> Any:
        # Only TensorRT-RTX needs another process to do without TF32.
        key = engine["folder"], engine["options"]["numerics"]["tf32"] or self._library != "tensorrt_rtx"
        if key not in self._workers:
            self.close()  # one at a time, for the device's memory
            plugins = [str(self.folder / p) if (self.folder / p).exists() else p for p in self.job["plugins"]]
            source, opening = (self.folder / "agent.py").read_bytes(), {**self.job["opening"], "plugins": plugins}
            self._workers = {key: agent.Worker(source, opening, str(self.folder / key[0]), key[1])}
        return self._workers[key]


def main() -> int:
    """Returns the exit status: 0 if there is a result to take back, whatever it shows."""
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    result = Path(sys.argv[1] if len(sys.argv) > 1 else RESULT)
    if result.exists():
        print(f"{result} exists, and is not overwritten. Move it, or name another file as the argument.")
        return 2
    partial = result.with_name(f".partial-{os.getpid()}-{result.name}")
    try:
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(str(partial), "w", allowZip64=True) as archive:
            with zipfile.ZipFile(str(Path(__file__).parent)) as packed:
                packed.extractall(folder)
            kit = Kit(Path(folder), archive)
            try:
                kit.store("trtlab-kit", np.frombuffer(json.dumps(kit.run()).encode(), np.uint8))
            finally:
                kit.close()
        partial.replace(result)
    except (agent.Failure, OSError) as error:
        print(f"The kit cannot run here. {error}")
        return 2
    finally:
        if partial.exists():
            partial.unlink()
    print(f"Take {result} back, and give it to `trtlab run` as --observed.")
    return 0
