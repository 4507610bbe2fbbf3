"""What requests may ask, and the shapes of the answers, as the OpenAPI document shows them."""

from pydantic import BaseModel, ConfigDict, Field

from lookalike.collection.filters import parse_conditions
from lookalike.collection.searching import Options
from lookalike.data.images import Box
from lookalike.data.inputs import parse_box
from lookalike.server.limits import MOST_HITS


class Filtered(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a filter that is misspelt must not pass for none

    where: list[str] = Field([], description="COLUMN=VALUE, such as label=milk. Several of a column allow any.")


class Sample(Filtered):
    count: int = Field(12, ge=1, le=100)


class Search(Filtered):
    k: int = Field(10, ge=1, le=MOST_HITS, description="How many hits.")
    min_score: float | None = Field(None, allow_inf_nan=False, description="No hits below this score.")
    crop: str | None = Field(None, description="LEFT,TOP,RIGHT,BOTTOM: search for this part, in pixels.")

    @property
    def options(self) -> Options:
        return Options(self.k, parse_conditions(self.where), self.min_score)

    @property
    def box(self) -> Box | None:
        return None if self.crop is None else parse_box(self.crop)


class Photo(BaseModel):
    id: str = Field(description="Follows from the file's content, so it outlasts updates.")
    name: str
    label: str | None
    fields: dict[str, str] = {}


class Hit(Photo):
    path: str
    score: float
    labels: list[str] = Field([], description="Where it has several.")
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None


class Answer(BaseModel):
    query: str
    hits: list[Hit] = Field(description="Best first. None means no match.")


class Health(BaseModel):
    status: str = Field(description="ok, or stale while the index on disk cannot be read.")
    photos: int
    problem: str | None = None


class Problem(BaseModel):
    detail: str
