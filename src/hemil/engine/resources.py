"""Memory and run time to ask a cluster for. They are generous guesses, doubled on each retry."""

from typing import NamedTuple

from hemil.engine.plan import Job


class Cost(NamedTuple):
    """A fixed part, and a part for each slide and each GB of slide or feature files."""

    fixed: float
    per_slide: float = 0
    per_gb: float = 0
    most: float = float("inf")


# Bags and tile pools are streamed past these bounds, so memory stops growing there.
MEMORY_MB = {
    "tile_slides": Cost(2000),
    "fit_stains": Cost(2000),
    "fetch_encoder": Cost(2000),
    "build_encoder": Cost(16_000),
    "pretrain_encoder": Cost(12_000, per_gb=100, most=32_000),
    "embed_slides": Cost(8000, per_gb=100, most=16_000),
    "import_features": Cost(2000, per_gb=500, most=8000),
    "train_fold": Cost(8000, per_gb=100, most=16_000),
    "save_model": Cost(3000),
    "predict_slides": Cost(3000, per_gb=500, most=12_000),
    "draw_heatmaps": Cost(2000),
}
# A job that asks for more than its partition allows is refused, or waits for ever. One that meets
# this limit goes on when retried, from its last slide or checkpoint.
LONGEST_MINUTES = 720
MINUTES = {
    "tile_slides": Cost(10, per_slide=0.2, per_gb=0.5),
    "fit_stains": Cost(10, per_slide=0.1),
    "fetch_encoder": Cost(60),
    "build_encoder": Cost(30),
    "pretrain_encoder": Cost(60, per_slide=0.2, per_gb=0.5),
    "embed_slides": Cost(15, per_slide=0.2, per_gb=3),
    "import_features": Cost(10, per_slide=0.02, per_gb=1),
    "train_fold": Cost(20, per_slide=0.05, per_gb=0.3),
    "save_model": Cost(15),
    "predict_slides": Cost(10, per_slide=0.1),
    "draw_heatmaps": Cost(10, per_slide=0.2),
}


def estimate(costs: dict[str, Cost], job: Job, attempt: int) -> int:
    cost = costs[job.rule]
    amount = cost.fixed + cost.per_slide * len(job.slide_ids) + cost.per_gb * job.input_mb / 1024
    return round(min(amount, cost.most) * 2 ** (attempt - 1))


def run_minutes(job: Job, attempt: int) -> int:
    return min(estimate(MINUTES, job, attempt), LONGEST_MINUTES)
