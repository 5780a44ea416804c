"""The targets that a command names, from the catalogue or from files, and the forms of each."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxfit._engine import inputs
from jaxfit.auto.groups import find_groups
from jaxfit.catalogue import ENTRIES
from jaxfit.cli.scripts import Script
from jaxfit.posterior import Posterior

_OWN = "own"  # The form of a posterior that was given a bijector.
_FORMS = "centered", "noncentered", "partial", "auto"
_NEED_GROUPS = "noncentered", "partial"


class Subject(NamedTuple):
    """A target to study.

    Attributes:
        source: As `bench.run` takes it: a name in the catalogue, or a posterior.
        forms: The name of each parametrization, by its label.
        lacks: The forms that were wanted, and that it does not have for want of a group.
    """

    source: str | Posterior
    forms: dict[str, str]
    lacks: Sequence[str] = ()

    def posterior(self) -> Posterior:
        source = self.source
        return ENTRIES[source].build("centered") if isinstance(source, str) else source


def _split(text: str) -> tuple[Path, str] | None:
    """The file and the name in FILE.py:NAME."""
    for file, name in (text.rpartition(":")[::2], (text, "")):
        if file.lower().endswith(".py"):
            return Path(file).expanduser(), name
    return None


def _from_catalogue(name: str) -> Subject:
    try:
        inputs.choice("target", name, ENTRIES)
    except ValueError as error:
        raise ValueError(f"{error} Or name a Posterior of your own as FILE.py:NAME.") from None
    return Subject(name, {form: form for form in ENTRIES[name].forms})


def _from_posterior(post: Posterior, *, every_form: bool) -> Subject:
    """By default as written, non-centered, in its own coordinates and automatic."""
    named, own = post.model.parametrizations, post.parametrization
    offered = [*_FORMS[:-1], *named] if every_form else _FORMS[:2]
    forms = {form: form for form in offered if form != "auto"}
    if own != "auto":
        forms[own if own in {*_FORMS, *named} else _OWN] = own
    grouped = find_groups(post.with_parametrization("centered").target)
    lacks = [form for form in _NEED_GROUPS if form in forms and not (grouped or form in named)]
    return Subject(
        post, {k: v for k, v in forms.items() if k not in lacks} | {"auto": "auto"}, lacks
    )


def _only(label: str, subject: Subject, wanted: Sequence[str]) -> Subject:
    lacks = [form for form in subject.lacks if form in wanted]
    if not (forms := {name: form for name, form in subject.forms.items() if name in wanted}):
        why = ", since no group was found in it" * bool(lacks)
        raise ValueError(f"{label} has none of those forms{why}. It has {tuple(subject.forms)}.")
    return Subject(subject.source, forms, lacks)


def read(names: Sequence[str], forms: Sequence[str] | None) -> dict[str, Subject]:
    """By label. A file's label leaves out its folder, unless that tells two of them apart.

    Args:
        forms: Those that `--forms` names. Each target gets the ones that it has.
    """
    script: Callable[[Path], Script] = functools.cache(Script)
    places = {text: _split(text) for text in names}
    short = {text: f"{at[0].name}:{at[1]}" if at else text for text, at in places.items()}
    uses, subjects = Counter(short.values()), {}
    for text, at in places.items():
        subjects[short[text] if uses[short[text]] == 1 else text] = (
            _from_posterior(script(at[0]).posterior(at[1]), every_form=bool(forms))
            if at
            else _from_catalogue(text)
        )
    if not forms:
        return subjects
    known = {form: None for entry in ENTRIES.values() for form in entry.forms}
    known |= {form: None for subject in subjects.values() for form in subject.forms}
    for form in forms:
        inputs.choice("form", form, known)
    return {label: _only(label, subject, forms) for label, subject in subjects.items()}
