"""The message classes of wire.proto, created from its compiled descriptor, wire.binpb.

They are in a private descriptor pool, so a process may also import any other module generated for package `sn_bayes`.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from bayeswatch.errors import FormatError

type Message = Any
"""The fields of a message exist only at run time."""

_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(files(__package__).joinpath("wire.binpb").read_bytes()).file[0])


def _get_message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"sn_bayes.{name}"))


SERVICE_NAME = "sn_bayes.BayesNet"
Answer = _get_message_class("Answer")
AnomalyAnswer = _get_message_class("Answer.AnomalyAnswer")
BayesianNetwork = _get_message_class("BayesianNetwork")
Id = _get_message_class("Id")
Query = _get_message_class("Query")
QueryId = _get_message_class("QueryId")
_ROW_MESSAGE_NAME = "BayesianNetwork.ConditionalProbabilityTable.ConditionalProbabilityRow"
RowValue = _get_message_class(f"{_ROW_MESSAGE_NAME}.RandomVariableValue")
UndecodedNetworkQuery = _get_message_class("UndecodedNetworkQuery")
UndecodedRow = _get_message_class("UndecodedRow")
UndecodedTable = _get_message_class("UndecodedTable")


def decode_message(message_class: Any, content: bytes) -> Message:
    try:
        return message_class.FromString(content)
    except DecodeError, UnicodeDecodeError:
        raise FormatError("the message is damaged, cut short or of another type") from None
