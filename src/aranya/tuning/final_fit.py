"""The final fit, on all rows, of the trials that have a share in the blend."""

from dataclasses import replace

from aranya.boosting.assembly import Member
from aranya.boosting.fold import Fold
from aranya.boosting.refit import Splits
from aranya.boosting.settings import MemberSpec
from aranya.tuning import constants
from aranya.tuning.scheduler import Job
from aranya.tuning.trials import Search, Trial


def final_fit(search: Search, trials: list[Trial], all_rows: Fold | None) -> tuple[list[Member], list[Trial]]:
    """Return the members, and their trials. One that the deadline cuts far short is dropped."""
    settings = search.settings
    if not search.validation.refits and not settings.is_frozen:
        return [Member(trial.spec, trial.folds[0], trial.boosters[0]) for trial in trials], trials
    all_rows = all_rows or search.builder.whole()
    specs = settings.members or [trial.spec for trial in trials]
    trials_with_splits = (trial for trial in trials if trial.spec.refitted_rounds)
    jobs = []
    for spec in specs:
        splits = _splits_of(next(trials_with_splits)) if spec.refitted_rounds else None
        jobs.append(Job(spec, search.builder.with_features(all_rows, spec.derived_features), splits))
    boosters = search.scheduler.train_all("Boosting on all rows", jobs, settings.deadline)
    members = [Member(job.spec, job.fold, booster) for job, booster in zip(jobs, boosters, strict=True)]
    if settings.is_frozen or not settings.time_limit:
        return members, trials

    reached = [member.booster.n_rounds / member.spec.params.n_estimators for member in members]
    kept = [place for place, share in enumerate(reached) if share >= constants.FINISHED_SHARE * max(reached)]
    total = sum(trials[place].spec.share for place in kept)
    trials = [trials[place].with_share(trials[place].spec.share / total) for place in kept]
    return [replace(members[place], spec=trial.spec) for place, trial in zip(kept, trials, strict=True)], trials


def repeated_trials(search: Search, fold: Fold) -> list[Trial]:
    """Grow again the trees that a frozen estimator's members refit. Their rounds are known, so none stops early."""
    members = [member for member in search.settings.members if member.refitted_rounds]
    jobs = []
    for member in members:
        spec = MemberSpec(replace(member.params, n_estimators=member.refitted_rounds), member.derived_features)
        jobs.append(Job(spec, search.builder.with_features(fold, member.derived_features)))
    boosters = search.scheduler.train_all("Boosting", jobs, search.settings.deadline)
    total = sum(member.share for member in members)
    return [
        Trial(member._replace(share=member.share / total), [job.fold], [booster])
        for member, job, booster in zip(members, jobs, boosters, strict=True)
    ]


def _splits_of(trial: Trial) -> Splits:
    trees = trial.boosters[0].ensemble.first_rounds(trial.spec.refitted_rounds)
    return Splits(trees, trial.spec.params.learning_rate / constants.TRIAL_RATE_FACTOR)
