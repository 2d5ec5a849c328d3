"""Granite 3: <|tool_call|>[{"name": "f", "arguments": {}}]"""

from tokenglass.text.tool_formats.syntax import list_syntax

GRANITE = list_syntax("<|tool_call|>")
