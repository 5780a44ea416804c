"""Whether a run can be trusted, and what to try if it cannot."""

from jaxfit.diagnostics.screening import screen
from jaxfit.diagnostics.verdict import Diagnosis, SamplingWarning, diagnose

__all__ = ["Diagnosis", "SamplingWarning", "diagnose", "screen"]
