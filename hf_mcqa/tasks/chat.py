"""--chat_template: the shots and the question as turns of a conversation, in the model's own format."""

import re
from collections.abc import Sequence
from functools import lru_cache

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from hf_mcqa.errors import ModelError


def as_chat(tokenizer: PreTrainedTokenizerBase, instruction: str, shots: Sequence[tuple[str, str]], asked: str) -> str:
    """The conversation up to the assistant's last reply. The instruction opens the user's first turn, since some models
    take no system message."""
    if not tokenizer.chat_template:
        raise ModelError(f"{tokenizer.name_or_path} has no chat template. Drop --chat_template.")
    texts = [text.strip() for turn in (*shots, [asked]) for text in turn]
    texts[0] = instruction + texts[0]
    messages = [
        {"role": "assistant" if index % 2 else "user", "content": as_plain_text(tokenizer, text)}
        for index, text in enumerate(texts)
    ]
    try:
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
    except TemplateError as error:
        raise ModelError(f"The chat template of {tokenizer.name_or_path} fails: {error}") from error


def as_plain_text(tokenizer: PreTrainedTokenizerBase, text: str) -> str:
    """`text` with a zero-width space in any special token, so that a question cannot end its own turn."""
    return _special_tokens(tokenizer).sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


@lru_cache(maxsize=2)
def _special_tokens(tokenizer: PreTrainedTokenizerBase) -> re.Pattern[str]:
    specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return re.compile("|".join(map(re.escape, specials)))
