"""An ordinary application, which knows nothing of tokenglass. It pastes a handbook into one message, and samples.

OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=unused python examples/handbook.py examples/handbook/2025.md
"""

import sys
from pathlib import Path

from openai import OpenAI

passages = Path(sys.argv[1]).read_text(encoding="utf-8")
prompt = f"Answer in one sentence, using these passages.\n\n{passages}\nQuestion: What is the home office budget?"
reply = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}])
print(reply.id, reply.choices[0].message.content)
