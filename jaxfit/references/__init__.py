"""Answers that need no sampler, and stored ones for the targets that have none."""

from jaxfit.catalogue.shapes import BANANA, FUNNEL
from jaxfit.models import hierarchical, lines
from jaxfit.posterior import Posterior, require_posterior
from jaxfit.references import closed, hierarchy, line, stored
from jaxfit.references.marginal import Marginal

__all__ = ["Marginal", "reference"]

_METHODS = {
    FUNNEL: closed.funnel,
    BANANA: closed.banana,
    hierarchical.BINOMIAL: hierarchy.integrate,
    hierarchical.NORMAL: hierarchy.integrate,
    **dict.fromkeys(lines.MODELS.values(), line.integrate),
}


def reference(post: Posterior) -> dict[str, Marginal]:
    """Each parameter's posterior mean, sd, quantiles and tail probabilities, with their errors.

    Lines and one-level binomial and normal hierarchies are integrated, on any data. The funnel and
    the banana have closed forms. The catalogue's other targets store the results of long runs.

    Raises:
        ValueError: For any other posterior, and where the integration is not accurate enough.

    Example:
        sigma = jaxfit.reference(jaxfit.load("efron_morris"))["sigma"]
        sigma.mean, sigma.sd, sigma.quantile(0.95), sigma.cdf(0.01)
    """
    require_posterior(post)
    if post.is_prior:
        raise ValueError(f"There is no reference for the prior of {post.model.name!r}.")
    return _METHODS.get(post.model, stored.look_up)(post.with_parametrization("centered"))
