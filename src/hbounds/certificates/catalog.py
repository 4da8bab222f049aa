"""What can be proved of a model over a ball, by the certifier that its set declares."""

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
    """A subclass of the certifier's members may be another function, and gets attacks alone."""
    declared = CERTIFIERS[models.hypothesis.certifier] if models.hypothesis.certified else None
    return declared if declared and type(models) is declared.members else None
