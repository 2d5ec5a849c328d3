"""tokenglass: a local language-model engine that shows its work.

What is exported here is offered to users; every other module is internal. Names load as they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tokenglass.api.loading import load as load
    from tokenglass.api.model import Model as Model
    from tokenglass.api.remote import RemoteModel as RemoteModel
    from tokenglass.api.remote import connect as connect
    from tokenglass.api.stream import Interrupted as Interrupted
    from tokenglass.api.stream import RunFailed as RunFailed
    from tokenglass.api.stream import Stream as Stream
    from tokenglass.base.errors import ContextLengthError as ContextLengthError
    from tokenglass.base.errors import InputError as InputError
    from tokenglass.base.errors import ModelError as ModelError
    from tokenglass.base.errors import TokenglassError as TokenglassError
    from tokenglass.chat.bill.report import bill as bill
    from tokenglass.chat.conversation import Conversation as Conversation
    from tokenglass.chat.notes import Note as Note
    from tokenglass.chat.notes import Notes as Notes
    from tokenglass.chat.saved import list_conversations as list_conversations
    from tokenglass.chat.toolbox import Toolbox as Toolbox
    from tokenglass.cluster.workers import RayWorkers as RayWorkers
    from tokenglass.evals.evaluate import evaluate as evaluate
    from tokenglass.evals.results import open_result as open_result
    from tokenglass.evals.sample import sample as sample
    from tokenglass.explain.branch import branch as branch
    from tokenglass.explain.replay import replay as replay
    from tokenglass.explain.why.why import why as why
    from tokenglass.inspect.beam import beam as beam
    from tokenglass.inspect.inside import inside as inside
    from tokenglass.inspect.next import next_token as next_token
    from tokenglass.inspect.score import score as score
    from tokenglass.inspect.show import show as show
    from tokenglass.inspect.tokens import tokens as tokens
    from tokenglass.prompt.replies import reply_message as reply_message
    from tokenglass.prompt.retrieval.documents import read_document as read_document
    from tokenglass.prompt.retrieval.documents import read_documents as read_documents
    from tokenglass.runs.file import to_json as to_json
    from tokenglass.runs.lookup import open_run as open_run
    from tokenglass.runs.record import Document as Document
    from tokenglass.runs.record import Run as Run
    from tokenglass.runs.record import Step as Step
    from tokenglass.runs.record import Withheld as Withheld
    from tokenglass.runs.store import Store as Store
    from tokenglass.runs.store.holders import holders as holders
    from tokenglass.train.bpe import train_bpe as train_bpe
    from tokenglass.train.ngram import train_ngram as train_ngram
    from tokenglass.train.transformer.train import train_transformer as train_transformer

_EXPORTS = {
    "chat.conversation": ["Conversation"],
    "chat.saved": ["list_conversations"],
    "api.loading": ["load"],
    "api.model": ["Model"],
    "api.remote": ["RemoteModel", "connect"],
    "api.stream": ["Interrupted", "RunFailed", "Stream"],
    "chat.toolbox": ["Toolbox"],
    "prompt.replies": ["reply_message"],
    "base.errors": ["ContextLengthError", "InputError", "ModelError", "TokenglassError"],
    "prompt.retrieval.documents": ["read_document", "read_documents"],
    "chat.notes": ["Note", "Notes"],
    "runs.store.holders": ["holders"],
    "evals.evaluate": ["evaluate"],
    "evals.results": ["open_result"],
    "evals.sample": ["sample"],
    "cluster.workers": ["RayWorkers"],
    "inspect.beam": ["beam"],
    "chat.bill.report": ["bill"],
    "explain.branch": ["branch"],
    "inspect.inside": ["inside"],
    "inspect.next": ["next_token"],
    "explain.replay": ["replay"],
    "inspect.score": ["score"],
    "inspect.show": ["show"],
    "inspect.tokens": ["tokens"],
    "explain.why.why": ["why"],
    "runs.lookup": ["open_run"],
    "runs.store": ["Store"],
    "runs.file": ["to_json"],
    "runs.record": ["Document", "Run", "Step", "Withheld"],
    "train.bpe": ["train_bpe"],
    "train.ngram": ["train_ngram"],
    "train.transformer.train": ["train_transformer"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenglass' has no attribute {name!r}")
    return getattr(import_module(f"tokenglass.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
