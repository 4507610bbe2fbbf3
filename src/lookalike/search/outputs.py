"""From a head's outputs to signatures, whether torch or ONNX Runtime computed them."""

from collections.abc import Mapping

import numpy as np

from lookalike.search.signatures import Codes, Descriptors, Quantised, Signatures


def from_outputs(outputs: Mapping[str, np.ndarray], weighted_bits: bool, num_classes: int) -> Signatures:
    """A quantised query is scored by its `tables` alone, so only what will be stored needs `centres`."""
    if "descriptor" in outputs:
        return Descriptors(outputs["descriptor"])
    classes, probabilities = outputs.get("classes"), outputs.get("probabilities")
    if "margins" in outputs:
        return Codes.from_margins(
            outputs["margins"],
            weighted=weighted_bits,
            num_classes=num_classes,
            classes=classes,
            probabilities=probabilities,
            confidence=outputs.get("confidence"),
        )
    return Quantised.from_centres(
        outputs.get("centres", np.zeros(outputs["tables"].shape[:2], np.uint8)),
        tables=outputs["tables"],
        num_classes=num_classes,
        classes=classes,
        probabilities=probabilities,
        class_weights=outputs.get("class_weights"),
    )
