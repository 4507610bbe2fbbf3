"""What requests take, and what they get."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, FiniteFloat, field_validator

from lookalike.index.filters import Where, parse_conditions
from lookalike.index.hits import Options
from lookalike.reranking.names import RERANKINGS
from lookalike.server.limits import MOST_CHANGES, MOST_HITS, MOST_OFFSET, MOST_QUERIES

Texts = Annotated[list[str], Field(fail_fast=True)]
Row = Annotated[list[float], Field(fail_fast=True)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a filter that is misspelt must not pass for none


class Filtering(Strict):
    where: Texts = Field([], description="COLUMN=VALUE, or with !=, <, <=, > or >=. Several = allow any of them.")

    @property
    def conditions(self) -> Where:
        return parse_conditions(self.where)


class Listing(Filtering):
    cards: bool = Field(False, description="Also give each photo's card as HTML, as the page shows it.")


class Parts(Strict):
    crop: Texts = Field(
        [],
        max_length=MOST_QUERIES,
        description="LEFT,TOP,RIGHT,BOTTOM: only this part, in pixels. Repeat it for a list, with an answer to each.",
    )
    part: Texts = Field(
        [], max_length=MOST_QUERIES, description="The same in shares of the picture's sides, from 0 to 1."
    )
    fit: str | None = Field(None, description="Refuse unless the index is of this fit.")

    @field_validator("crop", "part", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> object:
        return [given] if isinstance(given, str) else [] if given is None else given


class Identify(Parts):
    k: int = Field(5, ge=1, le=100, description="How many candidates.")


class JsonIdentify(Identify):
    vector: Row | None = Field(None, description="A row that `encode` gave.")


class Sample(Listing):
    count: int = Field(12, ge=1, le=100, description="How many photos.")


class Search(Listing, Parts):
    text: str | None = Field(None, description="Search for these words, with no picture.")
    k: int = Field(10, ge=1, le=MOST_HITS, description="How many hits.")
    offset: int = Field(0, ge=0, le=MOST_OFFSET, description="Pass over so many hits, for a later page.")
    min_score: FiniteFloat | Literal["auto"] | None = Field(
        None, description="No hits below this score. `auto` gives none for an unknown."
    )
    group_by: str | None = Field(None, description="Only the best photo for each value of this column.")
    one_per_label: bool = Field(False, description="The same as group_by=label.")
    rerank: Literal[*RERANKINGS] | None = Field(None, description=f"One of {', '.join(RERANKINGS)}.")  # type: ignore[valid-type]
    exact: bool = Field(False, description="Search all of an index that was made with `--recall`.")
    judge: bool = Field(False, description="Also give `is_match` and, where the index has labels, `identification`.")

    @property
    def options(self) -> Options:
        names = (field.name for field in fields(Options) if field.name != "where")
        return Options(where=self.conditions, **{name: getattr(self, name) for name in names})


class JsonSearch(Search):
    texts: Texts = Field([], max_length=MOST_QUERIES, description="Several texts, for a batch.")
    vector: Row | None = Field(None, description="A row that encode gave.")
    vectors: Annotated[list[Row], Field(fail_fast=True)] = Field(
        [], max_length=MOST_QUERIES, description="Several, for a batch."
    )
    where: Texts | dict[str, Any] = Field([], description='As in Python: {"price": {"lt": 10}}.')  # type: ignore[assignment]

    @property
    def conditions(self) -> Where:
        return self.where if isinstance(self.where, dict) else parse_conditions(self.where)


class Described(Strict):
    label: str | int | Annotated[list[str | int], Field(fail_fast=True)] | None = Field(
        None, description="One, or a list. Null clears it."
    )
    fields: dict[str, Any] = Field({}, description="Values by column. Null clears one.")

    @property
    def labels(self) -> Any:
        """As `PhotoIndex.add` takes them: None leaves them as they are."""
        return [] if self.label is None and "label" in self.model_fields_set else self.label


class Upload(Described):
    picture: Base64Bytes = Field(description="The file's bytes, in Base64.")


class UploadParameters(Strict):
    label: list[str] = Field([], description="Repeat it for several.")
    field: list[str] = Field([], description="COLUMN=VALUE. Repeat it.")


class Changes(Strict):
    put: dict[str, Upload] = Field({}, max_length=MOST_QUERIES, description="By id, what PUT takes as JSON.")
    patch: dict[str, Described] = Field({}, max_length=MOST_CHANGES, description="By id, what PATCH takes.")
    delete: Annotated[list[str | int], Field(fail_fast=True)] = Field([], max_length=MOST_CHANGES, description="Ids.")


class Photo(BaseModel):
    id: str = Field(description="The table's id cell, or the id that it was added under, or else its name.")
    picture: str = Field(description="Follows from its picture's content. /photos/ takes it, or the id.")
    name: str
    label: str | None
    path: str | None = Field(None, description="With `--show-paths`, for a caller on the server's own machine.")
    labels: list[str] = Field([], description="Where it has several.")
    fields: dict[str, str] = {}


class Hit(Photo):
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    region: list[float] | None = Field(None, description="Of a verified hit, the part that matched, as for `part`.")


class Candidate(BaseModel):
    label: str
    confidence: float = Field(description="From 0 to 1, the chance that it is right.")
    hit: Hit = Field(description="The label's photo that is most like the query.")


class Identification(BaseModel):
    query: str
    label: str | None = Field(description="The likeliest, or null for unknown.")
    confidence: float = Field(description="That of the likeliest label, also where the answer is unknown.")
    candidates: list[Candidate] = Field(description="The likeliest first.")
    fit: str


class Removal(BaseModel):
    removed: int
    erased: bool = Field(description="Whether their labels, fields and signatures have left the disk.")
    note: str = Field(description="If not, when they will.")


class Answer(BaseModel):
    query: str
    is_match: bool | None = Field(None, description="With `judge`. Null where the index cannot tell.")
    identification: Identification | None = Field(None, description="With `judge`.")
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
