"""What a reader must know before trusting a figure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something missing, skipped or uncertain, with what to do about it. `code` is stable; `message` is not."""

    code: str
    message: str

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}
