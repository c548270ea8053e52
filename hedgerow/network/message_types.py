"""A message's type, which Flower writes as a category and an optional action: "train", or "train.head"."""

from flwr.app import Message, MessageType


def category_of(message: Message) -> str:
    """Whether `message` is to "train", "evaluate" or "query", whatever action follows that."""
    return message.metadata.message_type.partition(".")[0]


def is_training(message: Message) -> bool:
    """Whether `message` asks a node to train."""
    return category_of(message) == MessageType.TRAIN
