"""tokenglass: a local language-model engine that shows its work.

What is exported here is offered to users; every other module is internal. Names load as they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tokenglass.api.conversation import Conversation as Conversation
    from tokenglass.api.documents import read_document as read_document
    from tokenglass.api.documents import read_documents as read_documents
    from tokenglass.api.loading import load as load
    from tokenglass.api.model import Model as Model
    from tokenglass.api.remote import RemoteModel as RemoteModel
    from tokenglass.api.remote import connect as connect
    from tokenglass.api.stream import Interrupted as Interrupted
    from tokenglass.api.stream import RunFailed as RunFailed
    from tokenglass.api.stream import Stream as Stream
    from tokenglass.api.toolbox import Toolbox as Toolbox
    from tokenglass.context.notes import Note as Note
    from tokenglass.context.notes import Notes as Notes
    from tokenglass.context.replies import reply_message as reply_message
    from tokenglass.context.saved import list_conversations as list_conversations
    from tokenglass.errors import ContextLengthError as ContextLengthError
    from tokenglass.errors import InputError as InputError
    from tokenglass.errors import ModelError as ModelError
    from tokenglass.errors import TokenglassError as TokenglassError
    from tokenglass.evals.evaluate import evaluate as evaluate
    from tokenglass.evals.results import open_result as open_result
    from tokenglass.evals.sample import sample as sample
    from tokenglass.evals.workers import RayWorkers as RayWorkers
    from tokenglass.explain.beam import beam as beam
    from tokenglass.explain.bill import bill as bill
    from tokenglass.explain.branch import branch as branch
    from tokenglass.explain.inside import inside as inside
    from tokenglass.explain.next import next_token as next_token
    from tokenglass.explain.replay import replay as replay
    from tokenglass.explain.score import score as score
    from tokenglass.explain.show import show as show
    from tokenglass.explain.tokens import tokens as tokens
    from tokenglass.explain.why import why as why
    from tokenglass.runs.file import to_json as to_json
    from tokenglass.runs.holders import holders as holders
    from tokenglass.runs.naming import open_run as open_run
    from tokenglass.runs.record import Document as Document
    from tokenglass.runs.record import Run as Run
    from tokenglass.runs.record import Step as Step
    from tokenglass.runs.record import Withheld as Withheld
    from tokenglass.runs.store import Store as Store
    from tokenglass.train.bpe import train_bpe as train_bpe
    from tokenglass.train.ngram import train_ngram as train_ngram
    from tokenglass.train.transformer import train_transformer as train_transformer

_EXPORTS = {
    "api.conversation": ["Conversation"],
    "context.saved": ["list_conversations"],
    "api.loading": ["load"],
    "api.model": ["Model"],
    "api.remote": ["RemoteModel", "connect"],
    "api.stream": ["Interrupted", "RunFailed", "Stream"],
    "api.toolbox": ["Toolbox"],
    "context.replies": ["reply_message"],
    "errors": ["ContextLengthError", "InputError", "ModelError", "TokenglassError"],
    "api.documents": ["read_document", "read_documents"],
    "context.notes": ["Note", "Notes"],
    "runs.holders": ["holders"],
    "evals.evaluate": ["evaluate"],
    "evals.results": ["open_result"],
    "evals.sample": ["sample"],
    "evals.workers": ["RayWorkers"],
    "explain.beam": ["beam"],
    "explain.bill": ["bill"],
    "explain.branch": ["branch"],
    "explain.inside": ["inside"],
    "explain.next": ["next_token"],
    "explain.replay": ["replay"],
    "explain.score": ["score"],
    "explain.show": ["show"],
    "explain.tokens": ["tokens"],
    "explain.why": ["why"],
    "runs.naming": ["open_run"],
    "runs.store": ["Store"],
    "runs.file": ["to_json"],
    "runs.record": ["Document", "Run", "Step", "Withheld"],
    "train.bpe": ["train_bpe"],
    "train.ngram": ["train_ngram"],
    "train.transformer": ["train_transformer"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokenglass' has no attribute {name!r}")
    return getattr(import_module(f"tokenglass.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
