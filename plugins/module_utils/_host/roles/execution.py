"""Previews a plan or carries it out, and reports on it."""

from __future__ import annotations

from ..base import HostError, Json
from .host import Host
from .plan import Plan


def carry_out(plan: Plan, host: Host) -> Json:
    harmful = [step for step in plan.steps if step.hurts]
    needs_consent = bool(harmful and host.lacking_consent)
    way = host.way_to_consent
    if needs_consent and not host.is_preview:
        findings = "\n".join(f"It has to {step.text}. That {step.harm}." for step in harmful)
        raise HostError(f"{findings}\nNothing was changed. {way}")
    plan.notes += [f"Not without consent: it {step.harm}. {way}" for step in harmful if needs_consent]
    plan.results.update(needs_consent=needs_consent, pending=host.is_preview and bool(plan.steps))
    lines = [step.text + (f", which {step.harm}" if step in harmful else "") for step in plan.steps]
    result = {"changed": bool(lines), "diff": [step.diff for step in plan.steps if step.diff]}
    done = 0
    try:
        for step in () if host.is_preview else plan.steps:
            host.take(step)
            done += 1
        verdict = [plan.verify()] if plan.verify and done == len(lines) else []
    except HostError as error:
        failure = str(error) if done == len(lines) else f"It could not {plan.steps[done].text}. {error}"
        if plan.recover and done < len(lines):
            try:
                plan.recover()
            except HostError as second:
                plan.warnings.append(str(second))
        progress = [f"Done before that: {'; '.join(lines[:done])}."] if done else []
        message = "\n".join([failure, *plan.warnings, *progress])
        return {**result, "changed": bool(done), "failed": True, "msg": message}
    plan.results["reboot_required"] = plan.needs_reboot
    lead = "would " if host.is_preview else "did "
    return {
        **result,
        **plan.results,
        "summary": [*(lead + line for line in lines), *plan.notes, *filter(None, verdict)],
    }
