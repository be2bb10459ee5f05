"""Turn params and defines into macro values, and detect those that will not work as intended."""

import difflib
import re
from collections.abc import Iterator, Sequence

from runner.manifest import formula, validation
from runner.manifest.code.literals import SWITCH_WORDS
from runner.manifest.code.preprocessor import MacroUses
from runner.manifest.code.sources import Sources
from runner.manifest.formula import Names, Value
from runner.manifest.schema import KernelSpec
from runner.manifest.signature import template_words

MAX_NAMED = 3  # A finding names at most this many unused params.

# These fields do not change what the kernel does. A param that appears only in them is unused.
_DESCRIPTIVE = (*validation.WORK_FIELDS, "constraints", "ceiling_factor", "tuned.when")
_PREDEFINED = re.compile(r"__\w+|(CLK?|cl|FLT|DBL|U?(CHAR|SHRT|INT|LONG))_\w+|true|false")


def macro_text(name: str, value: Value, spec: KernelSpec, uses: MacroUses) -> str | None:
    """Return the text that the compiler gets for the macro `name`, or None to leave it undefined.

    This is normally the value as it was typed. A word such as `on` or `off` becomes 1 or 0, unless
    the code gives that word a meaning. A false value gives None if the code tests the macro only
    with `#ifdef`, because `#ifdef` is true even for a macro that is 0.
    """
    text = str(int(value)) if isinstance(value, int) else str(value)
    if _is_off(text) and uses.is_flag(name):
        return None
    if text.lower() in SWITCH_WORDS and not _is_defined_by_code(text, spec, uses):
        return str(SWITCH_WORDS[text.lower()])
    return text


def params_without_effect(spec: KernelSpec, sources: Sources) -> frozenset[str]:
    """Return the params that affect neither the code, nor the launch, nor the input data."""
    uses = sources.macro_uses
    unread = {name for name in spec.params if not uses.depends_on(name)}
    return frozenset(unread - _used_by_manifest(spec, sources))


def describe_unused(names: Sequence[str], spec: KernelSpec, uses: MacroUses) -> str:
    """Write the message for unused params. It suggests macros of the source with similar names."""
    known = {*uses.tested, *uses.definitions, *(word for word in uses.reads if word.isupper())}
    others = {word.lower(): word for word in sorted(known - spec.params.keys())}
    named = names[:MAX_NAMED]
    listed = ", ".join(named) + (f" and {len(names) - len(named)} more" if names != named else "")
    noun = "param" if len(names) == 1 else "params"
    sentences = [f"Nothing in the kernel or its launch uses the {noun} {listed}."]
    for name in named:
        for nearest in difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.55):
            sentences.append(f"The source's nearest macro to {name} is {others[nearest]}.")
    return " ".join(sentences)


def misread_values(params: Names, spec: KernelSpec, sources: Sources) -> Iterator[str]:
    """Yield a warning for each macro whose value will not have the effect that the user expects.

    An example is `FAST=0` when the code tests `#ifdef FAST` and also reads its value. The params
    are checked, and so are the defines whose formulas are constant.
    """
    uses = sources.macro_uses
    constants = {
        name: formula.evaluate(text, {})
        for name, text in spec.defines.items()
        if text and not validation.is_type_name(text) and not formula.names_in(text)
    }
    for name, value in {**constants, **params}.items():
        text = macro_text(name, value, spec, uses)
        if text is None:
            continue
        if name in uses.switches and _is_off(text):
            yield (
                f"{name}={value} does not turn {uses.switches[name]} off: the source also reads or "
                f"defines {name}, so it stays defined. Test it with `#if {name}`."
            )
        elif name in uses.conditions and _is_undefined_word(text, spec, uses):
            yield (
                f"{name}={value} counts as 0 in {uses.conditions[name]}, as does any word that is "
                f"no macro. Use numbers, or #define {text} as one."
            )
        elif name in params and not _is_on(text) and _value_is_ignored(name, spec, sources):
            yield f"{uses.switches[name]} ignores the value of {name}={value}."
    for name, text in sources.macros:
        if name in params and text != str(params[name]):
            yield (
                f"The param {name}={params[name]} replaces -D{name}={text} in the build options. "
                f"Set it with params.{name}={text}."
            )


def _used_by_manifest(spec: KernelSpec, sources: Sources) -> set[str]:
    """Return the names that affect the kernel through a formula, a function or a macro's value."""
    uses, names = sources.macro_uses, {*sources.taken_by_inits, *sources.taken_by_call}
    for name in sources.taken_by_call & spec.let.keys():
        names |= spec.dependencies(name)
    for stage in spec.all_stages:  # A template's arguments can be params.
        names.update(template_words(stage.entry or ""))
    for field, text in validation.formulas(spec):
        kind, _, macro = field.partition(".")
        if kind == "defines" and not uses.depends_on(macro):
            continue
        if kind != "let" and field not in _DESCRIPTIVE:
            names |= spec.dependencies(text)
    texts = (value for values in spec.params.values() for value in values if isinstance(value, str))
    return names | set(re.findall(r"\w+", " ".join(texts)))


def _value_is_ignored(name: str, spec: KernelSpec, sources: Sources) -> bool:
    return sources.macro_uses.is_flag(name) and name not in _used_by_manifest(spec, sources)


def _is_off(text: str) -> bool:
    return text == "0" or SWITCH_WORDS.get(text.lower()) == 0


def _is_on(text: str) -> bool:
    return text == "1" or SWITCH_WORDS.get(text.lower()) == 1


def _is_macro(word: str, spec: KernelSpec, uses: MacroUses) -> bool:
    return word in uses.definitions or word in spec.defines or word in spec.params


def _is_undefined_word(text: str, spec: KernelSpec, uses: MacroUses) -> bool:
    """Return whether `text` is an identifier that is not a macro. `#if` treats such a word as 0."""
    return text.isidentifier() and not (_is_macro(text, spec, uses) or _PREDEFINED.fullmatch(text))


def _is_defined_by_code(word: str, spec: KernelSpec, uses: MacroUses) -> bool:
    """Return whether the code gives its own meaning to a word such as `on`.

    It does so if the word is a macro or an enumerator, if an `#if` uses the word, or if `##` may
    paste the word into a name such as `mode_on`.
    """
    if _is_macro(word, spec, uses) or word in uses.enumerators or word in uses.conditions:
        return True
    names = (*uses.reads, *uses.definitions) if uses.pastes else ()
    return any(name.endswith(f"_{word}") or name.startswith(f"{word}_") for name in names)
