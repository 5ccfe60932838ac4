"""The stages, each after those that it reads from."""

from pathlib import Path

from hemil.stages.build_encoder import BuildEncoder
from hemil.stages.check_bags import CheckBags
from hemil.stages.collect_predictions import CollectPredictions
from hemil.stages.common.plan import StudyStage
from hemil.stages.compare_targets import CompareTargets
from hemil.stages.draw_heatmaps import DrawHeatmaps
from hemil.stages.embed_slides import EmbedSlides
from hemil.stages.evaluate_models import EvaluateModels
from hemil.stages.fetch_encoder import FetchEncoder
from hemil.stages.fill_cache import FillCache
from hemil.stages.fit_screen import FitScreen
from hemil.stages.fit_stains import FitStains
from hemil.stages.import_features import ImportFeatures
from hemil.stages.list_slides import ListSlides
from hemil.stages.predict_slides import PredictSlides
from hemil.stages.pretrain_encoder import PretrainEncoder
from hemil.stages.save_model import SaveModel
from hemil.stages.tile_slides import TileSlides
from hemil.stages.train_fold import TrainFold
from hemil.stages.write_paper import WritePaper
from hemil.stages.write_report import WriteReport
from hemil.store import Results

SLIDE_STAGES: tuple[type[StudyStage], ...] = (
    TileSlides,
    FitStains,
    FetchEncoder,
    BuildEncoder,
    PretrainEncoder,
    EmbedSlides,
    ImportFeatures,
    ListSlides,
    FillCache,
)
"""They need no outcomes."""
MODEL_STAGES: tuple[type[StudyStage], ...] = (
    CheckBags,
    TrainFold,
    SaveModel,
    FitScreen,
    PredictSlides,
    DrawHeatmaps,
    CollectPredictions,
    EvaluateModels,
    WriteReport,
    WritePaper,
    CompareTargets,
)
STAGES = {stage.rule: stage for stage in (*SLIDE_STAGES, *MODEL_STAGES)}
_BY_KIND = {stage.kind: stage for stage in STAGES.values()}


def product_files(results: Results, name: str) -> list[Path]:
    """Return the files and folders that make up a product, outside the workflow's own state."""
    stage = _BY_KIND.get(name.partition("/")[0])
    return stage.files_of(results, name) if stage else []
