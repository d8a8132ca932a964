"""Task files: patterns, verbalizers, and how the task's records are read."""

from dataclasses import asdict, dataclass
from pathlib import Path
from string import Formatter
from typing import Any, Literal

from pydantic import BaseModel

from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.settings_files import read_validated
from hf_mcqa.data.store import fingerprint
from hf_mcqa.errors import SettingsError
from hf_mcqa.tasks.pattern_text import CHOICE, MASK, SEPARATOR, VERDICTS, Pattern, Prompt, Verbalizer, field_names

BUILT_IN = Path(__file__).with_name("tasks")
#: What a pattern over questions may use. {cloze} is the question with its blank as the mask.
QUESTION_FIELDS = ("context", "question", CHOICE, "before_blank", "after_blank")


class _Schema(BaseModel, extra="forbid", strict=True):
    """The keys of a task file. docs/pet.md says what each means."""

    patterns: list[Any] = []
    verbalizers: list[Any] = []
    label: str | list[Any] | None = None
    fields: dict[Any, Any] = {}
    columns: list[Any] = []
    optional: list[Any] = []
    no_label: list[Any] = []
    strip_punctuation: list[Any] = []
    metric: Literal["accuracy", "macro_f1"] = "accuracy"
    answer_format: Literal["letter", "text", "zero_based", "one_based"] = "text"
    group_by: str | None = None
    id_column: str | None = None
    escaped_breaks: bool = False
    quoted: bool = True
    balanced: bool = False


@dataclass(frozen=True)
class TaskFile:
    prompts: list[Prompt]
    #: None for a task over multiple-choice or cloze questions.
    form: RecordForm | None
    #: Whether all labels are about equally common.
    balanced: bool

    @property
    def digest(self) -> str:
        return fingerprint([asdict(self) | {"form": self.form and self.form.to_dict()}])


def load_task(name: str, pattern_indices: str | None = None) -> TaskFile:
    """A built-in task or a file, checked."""
    built_in = sorted(file.stem for file in BUILT_IN.glob("*.yaml"))
    path = BUILT_IN / f"{name}.yaml" if name in built_in else Path(name).expanduser()
    if not path.exists():
        raise SettingsError(f"--task must be a file or one of {', '.join(built_in)}, not {name!r}.")
    settings = read_validated(path, _Schema)
    try:
        return _task(settings, pattern_indices)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None


def task_from(settings: dict[str, Any], pattern_indices: str | None = None) -> TaskFile:
    """The task of a file with these keys."""
    return _task(_Schema(**settings), pattern_indices)


def _task(settings: _Schema, pattern_indices: str | None) -> TaskFile:
    patterns = [_pattern(text) for text in settings.patterns]
    verbalizers = [_verbalizer(entry) for entry in settings.verbalizers]
    if not patterns:
        raise SettingsError("`patterns` must list at least one pattern.")
    if any(set(verbalizer) != set(verbalizers[0]) for verbalizer in verbalizers):
        raise SettingsError("Every verbalizer must have the same labels.")
    used = list(dict.fromkeys(name for pattern in patterns for name in field_names(pattern)))
    is_about_questions = settings.label is None and (not verbalizers or set(verbalizers[0]) == set(VERDICTS))
    if is_about_questions and (unknown := [name for name in used if name not in QUESTION_FIELDS]):
        raise SettingsError(
            f"{{{unknown[0]}}} is no part of a question. To classify records, add `label` and `verbalizers`."
        )
    form = None if is_about_questions else _form(settings, used, patterns, verbalizers)

    wanted = [str(index) for index in range(len(patterns))]
    if pattern_indices:
        wanted = [word.strip() for word in pattern_indices.split(",")]
    prompts = []
    for index in wanted:
        if not index.isdecimal() or int(index) >= len(patterns):
            raise SettingsError(f"--pattern_indices must be numbers from 0 to {len(patterns) - 1}, not {index!r}.")
        pattern = patterns[int(index)]
        needs_words = form is not None or CHOICE in field_names(pattern)
        if needs_words and not verbalizers:
            raise SettingsError(f"Pattern {index} needs `verbalizers` with the labels right and wrong.")
        for number, verbalizer in enumerate(verbalizers if needs_words else [None]):
            name = f"pattern {index}" + (f", verbalizer {number}" if needs_words and len(verbalizers) > 1 else "")
            prompts.append(Prompt(name, pattern, verbalizer, tuple(settings.strip_punctuation)))
    return TaskFile(prompts, form, settings.balanced)


def _pattern(text: Any) -> Pattern:
    if not isinstance(text, str):
        raise SettingsError(f"The pattern {text!r} is not text. Put it in quotation marks.")
    try:
        parts = list(Formatter().parse(text.replace("{cloze}", "{before_blank}{mask}{after_blank}")))
    except ValueError as error:
        raise SettingsError(f"The pattern {text!r}: {error}. Write a literal brace twice.") from None
    pattern = tuple((literal, name) for literal, name, _, _ in parts)
    names = [name for _, name in pattern]
    if names.count(MASK) != 1 or names.count(SEPARATOR) > 1 or not field_names(pattern):
        raise SettingsError(
            f"The pattern {text!r} needs one {{mask}}, a field such as {{text}}, and at most one {{sep}}."
        )
    if any(name == "" or form or conversion for _, name, form, conversion in parts):
        raise SettingsError(f"The pattern {text!r} may hold only a column's name between braces.")
    return pattern


def _verbalizer(entry: Any) -> Verbalizer:
    if not isinstance(entry, dict) or len(entry) < 2:
        raise SettingsError(f"A verbalizer maps two or more labels to words, unlike {entry!r}.")
    verbalizer = {}
    for label, words in entry.items():
        phrases = words if isinstance(words, list) else [words]
        if any(isinstance(item, bool) for item in (label, *phrases)):
            raise SettingsError(
                f"{label!r}: {words!r} in a verbalizer: YAML reads an unquoted Yes, No, On, Off, True or False as a "
                'truth value. Write "Yes" and "No" in quotation marks.'
            )
        if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
            raise SettingsError(f"The label {label!r} needs a phrase in quotation marks, or a list of them.")
        verbalizer[str(label)] = [phrase.strip() for phrase in phrases]
    phrases = [phrase for alternatives in verbalizer.values() for phrase in alternatives]
    if repeated := [phrase for phrase in phrases if phrases.count(phrase) > 1]:
        raise SettingsError(f"A verbalizer uses {repeated[0]!r} twice.")
    return verbalizer


def _form(settings: _Schema, used: list[str], patterns: list[Pattern], verbalizers: list[Verbalizer]) -> RecordForm:
    if not verbalizers:
        raise SettingsError("`verbalizers` must list at least one mapping of labels to words.")
    aliases, label_columns, columns = settings.fields, _names(settings.label or "label"), _names(settings.columns)
    if leaked := [name for name in used if name in label_columns]:
        raise SettingsError(f"A pattern uses {{{leaked[0]}}}, which would give the label away.")
    for key in ("fields", "optional", "strip_punctuation"):
        if unused := [name for name in getattr(settings, key) if name not in used]:
            raise SettingsError(f"`{key}` names {unused[0]!r}, which no pattern uses.")
    if columns and (missing := [name for name in used if name not in columns]):
        raise SettingsError(f"A pattern uses {{{missing[0]}}}, which is not among `columns`.")
    passed_on = {"optional", "answer_format", "escaped_breaks", "quoted", "group_by", "metric", "id_column"}
    return RecordForm(
        labels=list(verbalizers[0]),
        fields={name: [name, *_names(aliases.get(name, []))] for name in dict.fromkeys([*aliases, *used])},
        label_columns=label_columns,
        columns=columns,
        is_pair=len(used) > 1 and any(name == SEPARATOR for pattern in patterns for _, name in pattern),
        no_label=_names(settings.no_label),
        **settings.model_dump(include=passed_on),
    )


def _names(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]
