"""A tool for the chat: tokenglass chat --tools examples/tides.py -m HuggingFaceTB/SmolLM2-1.7B-Instruct"""


def tide_height(port: str) -> str:
    """Today's height of high tide at a port."""
    return {"Oban": "3.7 metres", "Dover": "6.2 metres"}[port]
