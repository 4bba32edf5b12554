"""Improves a plan one mutation at a time, accepting a mutation only if its gain exceeds its standard error."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import erf
from typing import NamedTuple

from kgfarm.prepare.operations import StepSpec
from kgfarm.prepare.search.candidates import PlanMutation
from kgfarm.prepare.search.plan_builder import PlanSpec, build_steps, flatten_plan
from kgfarm.prepare.trials import GainEstimate, Trials
from kglids_ingest.operations import Operation

MIN_GAIN = 3e-4  # A smaller gain does not justify a longer plan, even if it is significant.


class TrialRecord(NamedTuple):
    """A row of `Preparer.trials_`."""

    operation: str
    gain: float
    noise: float
    kept: bool


def search_plan(
    plan: PlanSpec, mutations: Iterable[PlanMutation], trials: Trials, budget: int, operations: Mapping[str, Operation]
) -> tuple[PlanSpec, list[TrialRecord]]:
    """Return the best plan that `budget` trials find, starting from `plan`, and a record of each trial."""
    initial_plan, initial_specs, current_steps = plan, flatten_plan(plan), build_steps(plan, operations)
    tried_specs = [initial_specs]
    records: list[TrialRecord] = []
    for mutation in mutations:
        if len(records) >= budget:
            break
        new_plan = {**plan, **mutation.stages}
        if (new_specs := flatten_plan(new_plan)) in tried_specs:
            continue
        tried_specs.append(new_specs)
        # A mutation that replaces earlier ones must score higher, but its gain is relative to a plan with neither.
        initial_stages = {stage: initial_plan.get(stage, ()) for stage in mutation.stages}
        baseline = build_steps({**plan, **initial_stages}, operations)
        new_steps = build_steps(new_plan, operations)
        gain = trials.gain(new_steps, current_steps, stop_early=True)
        if gain.value > MIN_GAIN:
            gain = trials.gain(new_steps, baseline)
        is_accepted = gain.value > max(mutation.min_z_score * gain.noise, MIN_GAIN)
        records.append(TrialRecord(mutation.operation, gain.value, gain.noise, is_accepted))
        if is_accepted:
            score, family = trials.score(baseline), trials.model.family
            for stage, specs in mutation.stages.items():
                new_plan[stage] = [
                    spec if spec in initial_specs else _cite_trial(spec, gain, score, family) for spec in specs
                ]
            plan, current_steps = new_plan, new_steps
    return plan, records


def _cite_trial(spec: StepSpec, gain: GainEstimate, baseline_score: float, family: str) -> StepSpec:
    evidence = (
        f"Trial on your rows: a {family} model's score rose from {baseline_score:.3f} "
        f"to {baseline_score + gain.value:.3f} (standard error {gain.noise:.3f}). {spec.evidence}"
    )
    confidence = (1 + erf(gain.value / (gain.noise or 1e-12) / 2**0.5)) / 2
    return replace(spec, evidence=evidence.strip(), confidence=confidence, gain=gain.value)
