"""How a task describes its scores, so that records and reports need know none by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """One measure of a model. A task declares a sequence of them, with its main score first.

    Args:
        name: Its key in records, such as "auc".
        label: What a reader sees, as it would stand in mid-sentence, such as "ROC AUC".
        higher_is_better: None if neither is, or it is not known, as for a number that a client adds.
        is_share: Whether it runs from 0 to 1, and is shown as a percentage.
    """

    name: str
    label: str
    higher_is_better: bool | None = True
    is_share: bool = False

    @property
    def title(self) -> str:
        """The label, as it would begin a sentence. A name that stands in for one is left as it is."""
        is_bare = self.label == self.name and self.higher_is_better is None
        return self.label if is_bare else self.label[:1].upper() + self.label[1:]

    def text(self, value: float | None) -> str:
        """`value` as a reader is shown it."""
        if value is None:
            return "–"
        if self.is_share:
            return f"{value:.1%}"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"

    def phrase(self, value: float) -> str:
        """Such as "accuracy 92.1%"."""
        return f"{self.label} {self.text(value)}"

    def merit(self, value: float) -> float:
        """A number that is greater for a better `value`."""
        return -value if self.higher_is_better is False else value


ACCURACY = Score("accuracy", "accuracy", is_share=True)
LOSS = Score("loss", "loss", higher_is_better=False)
SOURCE_RECALL = Score("source-recall", "source-class recall", is_share=True)
BACKDOOR_SUCCESS = Score("backdoor-success", "backdoor success", higher_is_better=False, is_share=True)
