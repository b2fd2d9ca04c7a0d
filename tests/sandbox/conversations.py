"""What the official clients must be able to do with any model."""

import json

import anthropic
import openai

_MESSAGES = [{"role": "user", "content": "Is it raining in Zürich?"}]
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def with_openai(base_url, key, model):
    with openai.OpenAI(base_url=f"{base_url}/v1", api_key=key, max_retries=0) as client:
        call = {"model": model, "messages": _MESSAGES}
        plain = client.chat.completions.create(**call)
        assert "Zürich" in plain.choices[0].message.content
        assert plain.usage.total_tokens > 0

        with client.chat.completions.stream(**call) as stream:
            streamed = stream.get_final_completion()
        assert streamed.choices[0].message.content == plain.choices[0].message.content

        tool = {"type": "function", "function": {"name": "weather", "parameters": _SCHEMA}}
        with client.chat.completions.stream(**call, tools=[tool], tool_choice="required") as stream:
            choice = stream.get_final_completion().choices[0]
        assert choice.finish_reason == "tool_calls"
        assert choice.message.tool_calls[0].function.name == "weather"
        assert json.loads(choice.message.tool_calls[0].function.arguments)


def with_anthropic(base_url, key, model):
    with anthropic.Anthropic(base_url=base_url, api_key=key, max_retries=0) as client:
        call = {"model": model, "messages": _MESSAGES, "max_tokens": 100}
        plain = client.messages.create(**call)
        assert "Zürich" in plain.content[0].text

        with client.messages.stream(**call) as stream:
            streamed = stream.get_final_message()
        assert streamed.content[0].text == plain.content[0].text
        assert streamed.usage.output_tokens == plain.usage.output_tokens > 0

        tool = {"name": "weather", "input_schema": _SCHEMA}
        with client.messages.stream(**call, tools=[tool], tool_choice={"type": "any"}) as stream:
            message = stream.get_final_message()
        assert message.stop_reason == "tool_use"
        assert message.content[-1].name == "weather"
        assert message.content[-1].input
