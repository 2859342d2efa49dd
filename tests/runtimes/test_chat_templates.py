"""Our rendering of what Granite's and SmolLM3's templates do, against transformers'. The templates here are our own."""

import json

import pytest
import transformers
from runtimes.harness import open_runtime, require
from support.tiny import CHATML, byte_level_tokenizer, write_checkpoint

from fieldwise import Model
from fieldwise.engine.chat import ChatFormat
from fieldwise.runtimes.tokenizer import PlainTextTokenizer

# A default system message with a date, optional arguments that are left undefined, and a macro.
DATED = """\
{%- macro turn(role, words) %}<|im_start|>{{ role }}<|endoftext|>{{ words }}<|im_end|>{{ '\\n' }}{% endmacro %}
{%- if messages[0]['role'] == 'system' %}
    {%- set lead, rest = messages[0]['content'], messages[1:] %}
{%- else %}
    {%- set lead, rest = "It is the " + strftime_now('%Y')[:2] + "00s.", messages %}
    {%- if tools or documents or (controls and 'brief' in controls) %}{% set lead = lead + " Be brief." %}{% endif %}
{%- endif %}
{{- turn('system', lead) }}
{%- for message in rest %}
    {{- turn(message['role'], message['content']) }}
    {%- if loop.last and add_generation_prompt %}<|im_start|>assistant{{ {'é': 1} | tojson }}{% endif %}
{%- endfor %}
"""
# Thinking unless told not to, string methods on the content, a namespace, and blocks that mark training spans.
THINKING = """\
{# The mode. #}
{%- set state = namespace(mode='on' if enable_thinking is not defined or enable_thinking else 'off') -%}
{%- if messages[0].role == 'system' and '/ponder' in messages[0].content %}{% set state.mode = 'on' %}{% endif -%}
{{ 'Pondering: ' ~ state.mode ~ '\\n' }}
{%- for message in messages -%}
  {%- if message.role == 'tool' %}{% continue %}{% endif -%}
  {%- set words = message.content.replace('/ponder', '').rstrip() if message.content is string else '' -%}
  {%- if message.role == 'assistant' -%}
    {% generation %}
    {{- '<|im_start|>assistant\\n<think></think>' + words.lstrip('\\n') + '<|im_end|>' -}}
    {% endgeneration %}
  {%- else -%}
    {{ '<|im_start|>' + message.role + '\\n' + words + '<|im_end|>' }}
  {%- endif -%}
{%- endfor -%}
{{ '<|im_start|>assistant\\n' + ('<think>\\n\\n</think>\\n' if state.mode == 'off' else '') }}
"""
TURNS = [("system", "Extract the fields."), ("user", "It was mild."), ("assistant", '{"late": false}'), ("user", "Né?")]


def our_tokens(tokenizer, messages):
    before, after = ChatFormat(tokenizer).render_around(messages)
    return tokenizer.encode([*before, *after])


@pytest.mark.parametrize("template", [DATED, THINKING], ids=["dated", "thinking"])
@pytest.mark.parametrize("turns", [TURNS, TURNS[:2], TURNS[1:], TURNS[-1:]], ids=len)
def test_the_tokens_equal_transformers(template, turns):
    messages, plain = [{"role": role, "content": content} for role, content in turns], byte_level_tokenizer()
    ours = PlainTextTokenizer(
        json.loads(plain.to_str()), chat_template=template, template_tokens={"eos_token": "<|im_end|>"}
    )
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, chat_template=template)
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)
    assert our_tokens(ours, messages) == expected["input_ids"]


@pytest.mark.parametrize(
    ("start", "template"),
    [("", CHATML), ("{{ bos_token }}", CHATML + "\n"), ("<|endoftext|>", THINKING), ("", "\n" + DATED + "  ")],
    ids=range(4),
)
def test_a_gguf_file_that_asks_for_a_start_token_gets_exactly_one(start, template, tmp_path):
    require("llamacpp")
    from support.gguf_writer import write_gguf

    folder, messages = write_checkpoint(tmp_path, template=start + template), [{"role": "user", "content": "Hi"}]
    asking = Model(write_gguf(folder, tmp_path / "asking.gguf", add_bos=True), threads=1)._engine.runtime
    plain = our_tokens(open_runtime("llamacpp", folder).tokenizer, messages)
    assert our_tokens(asking.tokenizer, messages) == [0, *plain[bool(start) :]]
