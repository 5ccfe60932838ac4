"""The job that draws heatmaps from stored tile scores."""

from hemil.engine.plan import Job, Plan, product
from hemil.report.heatmap import write_heatmap
from hemil.slide import read_record
from hemil.store import read_prediction, remove


def draw_heatmaps(plan: Plan, job: Job, threads: int) -> None:
    results, model = plan.results, (job.encoder, job.aggregator)
    for slide, name in plan.remaining(job, "heatmap", *model):
        slide_id = slide.slide_id
        jpg, geojson = (results.heatmap(*model, slide_id, end) for end in (".jpg", ".geojson"))
        remove(jpg)
        remove(geojson)
        sources = (product("tiles", slide_id), product("scores", *model, slide_id))
        if not (without := plan.excluded(sources)):
            prediction = read_prediction(results.scores(*model, slide_id))
            if prediction.coords is not None:
                record, overview = read_record(results.record(slide_id)), results.overview(slide_id)
                write_heatmap(prediction, record, overview, jpg, geojson, task=plan.study.task)
        plan.finish(name, jpg, geojson, without=without)
