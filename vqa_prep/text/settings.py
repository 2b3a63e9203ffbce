"""Settings of the tokens stage: the `[tokens]` section."""

from dataclasses import dataclass, field

from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import PATH_OR_NAME
from vqa_prep.core.transfer import check_mirror

MAX_LENGTH = 1024


@dataclass(frozen=True)
class TokenSettings:
    glove: str = field(default="6B.300d", metadata=PATH_OR_NAME)  # a name, a file or "none"
    length: int = 14  # how many token_ids each question gets
    splits: tuple[str, ...] = ()  # those that build the vocabulary; by default, training splits
    min_count: int = 1  # rarer words become <unk>
    mirror: str = "https://nlp.stanford.edu/data/wordvecs"  # where named GloVe sets come from

    def __post_init__(self) -> None:
        if not 1 <= self.length <= MAX_LENGTH:
            raise UsageError(f"tokens.length is {self.length}, but must be 1 to {MAX_LENGTH}.")
        if self.min_count < 1:
            raise UsageError(f"tokens.min_count is {self.min_count}, but must be at least 1.")
        if not self.glove:
            raise UsageError("tokens.glove is empty, but must be a name, a file or none.")
        check_mirror(self.mirror, "tokens.mirror")
