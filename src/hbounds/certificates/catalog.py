"""The certifiers, under the names by which hypothesis sets declare them."""

from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.certificates.interface import Certifier
from hbounds.certificates.linear import LinearCertifier
from hbounds.certificates.relu import ReluCertifier
from hbounds.hypotheses.stack import Stack

CERTIFIERS: dict[str, type[Certifier]] = {
    "linear": LinearCertifier,
    "relu": ReluCertifier,
    "network": NetworkCertifier,
}


def certifier_of(models: Stack) -> type[Certifier] | None:
    """The certifier that the models' set declares, or None if they get attacks alone."""
    if not models.hypothesis.certified:
        return None
    declared = CERTIFIERS[models.hypothesis.certifier]
    # A subclass of the models that it was proved for may compute another function.
    return declared if type(models) is declared.members else None


def certifiers_around(models: Stack, x: Tensor, threat: Threat) -> list[Certifier]:
    """One for each model, around the points x [n, d], or none if they get attacks alone."""
    certifier = certifier_of(models)
    return [certifier.of(model, x, threat) for model in models] if certifier else []
