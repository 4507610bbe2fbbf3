"""What requests take, and what they get."""

from dataclasses import fields
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from lookalike.index.filters import Where, parse_conditions
from lookalike.index.hits import Options
from lookalike.reranking.names import RERANKINGS
from lookalike.server.limits import MOST_HITS, MOST_OFFSET, MOST_QUERIES


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a filter that is misspelt must not pass for none


class Listing(Strict):
    where: list[str] = Field([], description="COLUMN=VALUE, or with !=, <, <=, > or >=. Several = allow any of them.")
    cards: bool = Field(False, description="Also give each photo's card as HTML, as the page shows it.")

    @property
    def conditions(self) -> Where:
        return parse_conditions(self.where)


class Sample(Listing):
    count: int = Field(12, ge=1, le=100, description="How many photos.")


class Search(Listing):
    text: str | None = Field(None, description="Search for these words, with no picture.")
    k: int = Field(10, ge=1, le=MOST_HITS, description="How many hits.")
    offset: int = Field(0, ge=0, le=MOST_OFFSET, description="Pass over so many hits, for a later page.")
    min_score: float | None = Field(None, allow_inf_nan=False, description="No hits below this score.")
    group_by: str | None = Field(None, description="Only the best photo for each value of this column.")
    one_per_label: bool = Field(False, description="The same as group_by=label.")
    rerank: Literal[*RERANKINGS] | None = Field(None, description=f"One of {', '.join(RERANKINGS)}.")  # type: ignore[valid-type]
    crop: str | None = Field(None, description="LEFT,TOP,RIGHT,BOTTOM: search for this part, in pixels.")
    part: str | None = Field(None, description="The same in shares of the picture's sides, from 0 to 1.")
    fit: str | None = Field(None, description="Refuse unless the index is of this fit.")

    @property
    def options(self) -> Options:
        names = (field.name for field in fields(Options) if field.name != "where")
        return Options(where=self.conditions, **{name: getattr(self, name) for name in names})


class JsonSearch(Search):
    texts: list[str] = Field([], max_length=MOST_QUERIES, description="Several texts, for a batch.")
    vector: list[float] | None = Field(None, description="A row that encode gave.")
    vectors: list[list[float]] = Field([], max_length=MOST_QUERIES, description="Several, for a batch.")
    where: list[str] | dict[str, Any] = Field([], description='As in Python: {"price": {"lt": 10}}.')  # type: ignore[assignment]

    @property
    def conditions(self) -> Where:
        return self.where if isinstance(self.where, dict) else parse_conditions(self.where)


class Described(Strict):
    label: str | int | list[str | int] | None = Field(None, description="One, or a list.")
    fields: dict[str, Any] = Field({}, description="Values by column. Null clears one.")


class Upload(Described):
    picture: Base64Bytes = Field(description="The file's bytes, in Base64.")


class UploadParameters(Strict):
    label: list[str] = Field([], description="Repeat it for several.")
    field: list[str] = Field([], description="COLUMN=VALUE. Repeat it.")


class Changes(Strict):
    put: dict[str, Upload] = Field({}, max_length=MOST_QUERIES, description="By id, what PUT takes as JSON.")
    patch: dict[str, Described] = Field({}, description="By id, what PATCH takes.")
    delete: list[str | int] = Field([], description="Ids.")


class Photo(BaseModel):
    id: str = Field(description="The table's id cell, or the id that it was added under, or else its name.")
    picture: str = Field(description="Follows from its picture's content. /photos/ takes it, or the id.")
    name: str
    label: str | None
    path: str | None = Field(None, description="For a caller on the server's own machine.")
    labels: list[str] = Field([], description="Where it has several.")
    fields: dict[str, str] = {}


class Hit(Photo):
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    region: list[float] | None = Field(None, description="Of a verified hit, the part that matched, as for `part`.")


class Answer(BaseModel):
    query: str
    hits: list[Hit] = Field(description="Best first. None means no match.")
    fit: str
    notes: list[str] = Field([], description="Doubts, such as a min_score of another fit.")


class Health(BaseModel):
    status: str = Field(description="ok; stale while the index on disk cannot be read; failing while searches fail.")
    photos: int
    model: str
    fit: str
    revision: str = Field(description="Changes whenever the index does.")
    writable: bool
    takes_text: bool
    can_verify: bool = Field(description="Whether it has what rerank=geometric needs.")
    most_body_bytes: int
    problem: str | None = None


class Problem(BaseModel):
    detail: str
