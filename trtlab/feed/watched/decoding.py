"""A decoder's tokens, position ids and attention mask, and how they advance from one step to the next."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.feed.watched.state import Step

_TOKENS = re.compile(r"input_?ids?$|tokens?(_ids?)?$|^ids$|^idx$")
_POSITIONS = re.compile(r"position|^pos(_ids?)?$")
_MASK = re.compile(r"^(?!.*(encoder|cross)).*mask")


@dataclass(frozen=True)
class Decoder:
    """The names of a decoder's inputs, as far as it has them."""

    tokens: str | None
    positions: list[str]
    masks: list[str]

    @classmethod
    def of(cls, inputs: Tensors) -> Decoder:
        """Tells a model's inputs apart by their usual names."""
        whole = {name: name.lower() for name, array in inputs.items() if array.dtype.kind in "iu" and array.size}
        tokens = [name for name, spelling in whole.items() if _TOKENS.search(spelling)]
        positions = [name for name, spelling in whole.items() if _POSITIONS.search(spelling)]
        masks = [name for name in inputs if _MASK.search(name.lower()) and _is_row_mask(inputs[name])]
        # Beside an encoder's tokens, the plain mask is the encoder's, and rightly stays as it is.
        if any("decoder" in name.lower() for name in tokens):
            tokens = [name for name in tokens if "decoder" in name.lower()]
            masks = [name for name in masks if "decoder" in name.lower()]
        return cls(next(iter(tokens), None), positions, masks)

    def chosen_tokens(self, step: Step) -> np.ndarray | None:
        """Returns the best next token of each row, or None if the step gave no scores for tokens."""
        if self.tokens is None:
            return None
        scores = [array for array in step.outputs.values() if is_float(array) and array.ndim in (2, 3) and array.size]
        if not scores:
            return None
        logits = cast(max(scores, key=lambda array: array.shape[-1]), np.float32)
        return (logits[:, -1] if logits.ndim == 3 else logits).argmax(-1)

    def continues(self, before: Step, inputs: Tensors) -> bool:
        """Returns whether a call's own tokens or positions show it to be the step after `before`."""
        if self.tokens and inputs[self.tokens].shape[-1:] != (1,):
            return False
        chosen = self.chosen_tokens(before)
        if self.tokens and chosen is not None and np.array_equal(inputs[self.tokens].reshape(-1), chosen):
            return True
        return any(inputs[name].max() == inputs[name].min() == before.inputs[name].max() + 1 for name in self.positions)

    def advanced_positions(self, before: Tensors, inputs: Tensors) -> Tensors:
        """Returns the right position ids for a step, for each input that holds wrong ones."""
        right = {}
        for name in self.positions:
            got = np.atleast_1d(inputs[name])
            earlier = np.atleast_1d(before[name])
            if got.shape[:-1] != earlier.shape[:-1]:
                continue
            steps = np.arange(got.shape[-1])
            following = earlier.max(-1, keepdims=True) + 1 + steps
            is_right = got == following
            # With padding, positions may count the real tokens instead, and a padded one may have any.
            for mask in (inputs[name] for name in self.masks):
                if got.ndim == 2 and mask.shape[0] == got.shape[0] and not mask.all():
                    count = mask.sum(-1, keepdims=True)
                    is_right |= (got == count - len(steps) + steps) | (len(steps) > 1)
            # A row that has finished may stop advancing.
            if not is_right.reshape(-1, len(steps)).all(-1).any():
                right[name] = following.astype(got.dtype).reshape(inputs[name].shape)
        return right

    def advanced_masks(self, before: Tensors, inputs: Tensors) -> Tensors:
        """Returns the right attention mask for a step, for each input whose mask lets no further token in."""
        right = {}
        added = self._token_count(inputs)
        for name in self.masks if added else ():
            got, earlier = inputs[name], before[name]
            if not _is_row_mask(got) or len(got) != len(earlier) or (got.sum(-1) > earlier.sum(-1)).any():
                continue
            # A mask of the new tokens alone may be broadcast, and then does no harm.
            if got.shape[1] in (earlier.shape[1] + added, added):
                right[name] = self.longer_masks(before, inputs)[name]
            elif got.shape == earlier.shape and not earlier[:, -added:].any():  # it has room for the longest text
                right[name] = earlier.copy()
                for row in right[name]:
                    end = np.flatnonzero(row).max(initial=-1) + 1
                    row[end : end + added] = 1
        return right

    def longer_masks(self, before: Tensors, inputs: Tensors) -> Tensors:
        """Returns the masks of the step before, with a one for each of this step's tokens."""
        added = (0, 0), (0, self._token_count(inputs))
        return {name: np.pad(before[name], added, constant_values=1) for name in self.masks}

    def _token_count(self, inputs: Tensors) -> int:
        return np.atleast_1d(inputs[self.tokens]).shape[-1] if self.tokens else 0


def _is_row_mask(array: np.ndarray) -> bool:
    return array.ndim == 2 and bool(np.isin(array, (0, 1)).all())
