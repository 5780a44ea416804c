"""Whether a run can be trusted, and what to try if it cannot."""

from jaxfit.diagnostics.screening import screen
from jaxfit.diagnostics.verdict import Diagnosis, SamplingNote, SamplingWarning, diagnose

__all__ = ["Diagnosis", "SamplingNote", "SamplingWarning", "diagnose", "screen"]
