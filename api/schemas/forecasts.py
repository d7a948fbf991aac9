"""Explanations and dry runs, as the API shows them."""

from pydantic import Field

from api.schemas.base import Schema, Time
from api.schemas.gangs import Named
from api.schemas.jobs import Place
from controlplane.model.jobs import JobState
from controlplane.model.levels import Level


class Explanation(Schema):
    id: str
    state: JobState
    reason: str = Field(description="A stable code.")
    message: str
    position: int | None = Field(description="In its queue, where 1 goes next.")
    estimated_start: Time | None
    estimate_note: str | None = Field(description="Why there is no estimate.")


class Victim(Named):
    level: Level
    opportunistic: bool
    pods: int = Field(description="That it would lose. With 0 it would run on as a borrower.")
    pods_left: int = Field(description="That would go on. With 0 it would stop; else it shrinks.")
    moved: bool = Field(description="It checkpoints, and would start again on other GPUs.")


class DryRunView(Schema):
    dry_run: bool = True
    starts_now: bool
    reason: str | None
    message: str | None
    estimated_start: Time | None = None
    estimate_note: str | None = None
    placement: list[Place] = []
    preempts: list[Victim] = []
    trials: int | None = Field(default=None, description="How many of an array's would start now.")
    warnings: list[str] = []
