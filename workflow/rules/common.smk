# Plans the run once Snakemake knows what is asked of it, and looks up each job in the plan.

import json
import os
import re
import sys
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from snakemake.io import is_flagged, regex_from_filepattern, sourcecache_entry
from snakemake.settings.types import DeploymentMethod

try:
    import hemil
except ModuleNotFoundError:
    sys.exit("hemil is not installed here. Run `make install`, then `source .venv/bin/activate`.")

from hemil import demo as hemil_demo
from hemil.config import parse_config
from hemil.config.file import read_yaml
from hemil.engine import containers
from hemil.engine.monitor import Monitor
from hemil.engine.plan import Job, Machine
from hemil.errors import HemilError
from hemil.hardware import visible_gpus
from hemil.stages.common.plan import StudyPlan
from hemil.stages.embed_slides import embedding_jobs
from hemil.stages.list_slides import usable_slides
from hemil.stages.planner import make_schedule
from hemil.stages.registry import MODEL_STAGES, STAGES
from hemil.stages.start_run import StartRun, closing_lines, lock_study
from hemil.stages.train_fold import training_threads
from hemil.store import write_text

# Conda environments hold hemil's dependencies, and find hemil itself by this.
os.environ.update(HEMIL_IMPORT_PATH=str(Path(hemil.__file__).parents[1]))


class HemilRun:
    """One object, so that a Snakefile which includes this one keeps its own names."""

    stages = STAGES | {StartRun.rule: StartRun}
    log = "logs/{run}/{stage}/{name}.log"
    message = "{wildcards.stage} {wildcards.name}{params.products}"

    def __init__(self):
        # Each kind of file's pattern and product, by the name that `files.smk` gives it.
        self.files = {}
        self.wanted, self.narrowed_to, self.held = set(), None, ExitStack()
        try:
            self.config, self.results = self.read_config()
        except HemilError as error:
            self.stop(error)
        self.cores = self.granted("_cores") or 1
        self.gpus = visible_gpus(self.granted("gpu")) if workflow.is_main_process else []
        self.image = self.find_image()
        # Both run the encoder, so a profile need name only one.
        settings = workflow.resource_settings
        if embedding := settings.overwrite_resources.get("embed_slides"):
            settings.overwrite_resources = {"fit_screen": embedding, **settings.overwrite_resources}

    @staticmethod
    def stop(message):
        sys.exit(f"\nhemil: {message}\n")

    @staticmethod
    def granted(resource):
        given = workflow.global_resources.get(resource)
        return None if given is None else given.value

    @property
    def is_local(self):
        """Snakemake chooses its executor after reading this file, so rules ask in functions."""
        is_cluster_dry_run = workflow.dryrun and self.granted("_nodes") is not None
        return workflow.is_main_process and workflow.local_exec and not is_cluster_dry_run

    @property
    def only_describes(self):
        """As under --dag, --rulegraph, --summary and --report."""
        return workflow.executor_plugin is None

    def read_config(self):
        values = dict(config)
        if not values.pop("_is_frozen", False):
            for path in workflow.configfiles:
                read_yaml(Path(path))
        given = parse_config(values)
        self.is_demo = not given.samples
        return hemil_demo.resolve(given)

    def find_image(self):
        """Return the image for `--sdm apptainer`, and let jobs see their GPUs in it."""
        settings = workflow.deployment_settings
        if DeploymentMethod.APPTAINER not in settings.deployment_method:
            return None
        image = Path(os.environ.get("HEMIL_IMAGE", "hemil.sif")).absolute()
        if not image.exists():
            self.stop(
                f"There is no image {image}. Build one in hemil's checkout with `apptainer build "
                "hemil.sif envs/hemil.def`, and set HEMIL_IMAGE to its full path."
            )
        settings.apptainer_args = f"{settings.apptainer_args} {containers.driver_argument()} "
        return str(image)

    # The plan

    @cached_property
    def machine(self):
        cluster_jobs = 0 if self.is_local else self.granted("_nodes") or 1
        return Machine(
            self.cores, len(self.gpus) * self.is_local, cluster_jobs, self.granted("gpu")
        )

    @cached_property
    def schedule(self):
        if self.is_demo:
            logger.info(
                f"`samples` names no sheet, so this runs the demo, into {self.results.root}."
            )
            if not self.config.samples[0].exists():
                hemil_demo.write_cohort(self.config.samples[0].parent)
        try:
            schedule = make_schedule(
                self.config,
                self.machine,
                forced=self.forced(),
                whole=self.only_describes or bool(workflow.dag_settings.omit_from),
                is_dry=self.only_describes or workflow.dryrun,
            )
        except HemilError as error:
            self.stop(error)
        for warning in schedule.plan.study.all_warnings:
            logger.warning(str(warning))
        with suppress(OSError):  # A graph of someone else's study needs no receipts.
            for receipt in schedule.finished:
                write_text(Path(receipt), "")
        if self.image:  # Cluster jobs inherit the arguments.
            written = filter(None, [self.results.root, schedule.plan.cache])
            mounts = containers.study_arguments(written, schedule.plan.input_paths())
            workflow.deployment_settings.apptainer_args += f" {mounts} "
        return schedule

    @cached_property
    def plan(self):
        return self.schedule.plan if workflow.is_main_process else StudyPlan.load(self.results)

    def forced(self):
        """Return the stages and products that --force, --forcerun or --forceall name."""
        outputs = {str(output) for each in workflow.dag.forcerules for output in each.output}
        found = set(re.findall(r"\{stage,(\w+)\}", " ".join(outputs)))
        return found | self.products_of(workflow.dag.forcefiles)

    def products_of(self, paths):
        patterns = [(re.compile(regex_from_filepattern(p)), f) for p, f in self.files.values()]
        return {
            product(match.groupdict())
            for path in paths
            for regex, product in patterns
            if (match := regex.fullmatch(path))
        }

    def narrowed(self, wildcards):
        """Return the plan, less the products that no target needs."""
        dag = workflow.dag
        # After a checkpoint, rules may ask for more.
        if workflow.is_main_process and not any(job.is_checkpoint for job in dag.jobs):
            until = self.products_of(dag.untilfiles) if not dag.untilrules else None
            if (wanted := until or self.wanted) != self.narrowed_to:
                self.narrowed_to = set(wanted)
                self.schedule.narrow(wanted)
        return self.plan

    def job(self, wildcards):
        receipt = self.plan.receipt(wildcards.stage, wildcards.name)
        if receipt in self.plan.jobs:
            return self.plan.jobs[receipt]
        finished = self.schedule.finished if workflow.is_main_process else {}
        return finished.get(receipt, Job(wildcards.stage, wildcards.name))

    # Inputs and outputs

    def reads(self, **files):
        """Return a stage's input: the receipts of the jobs that write these files for it."""

        def needs(wildcards):
            job = self.job(wildcards)
            return [need if need in self.plan.jobs else ancient(need) for need in job.needs]

        needs.files = files
        return needs

    def writes(self, rule, product=None, **files):
        """Return a stage's output, a receipt, and note its files for `files.smk`."""
        stage = self.stages[rule]

        def named(wildcards):
            return product or stage.name(*(wildcards.get(name, "") for name in stage.wildcards))

        for name, pattern in files.items():
            if not self.config.targets:
                pattern = pattern.removeprefix("targets/{target}/")
            path = f"{self.results.root}/{pattern}".removesuffix("/")
            if any(path == known for known, _ in self.files.values()):
                continue  # The rule that came first stands for it.
            if pattern.endswith("/"):
                self.files[f"{name}_folder"] = directory(path), named
                path = None if path.endswith(".zarr") else f"{path}/{{file}}"
            if path:
                self.files[f"{name}_file"] = path, named
        return f"{self.results.state}/runs/{{run,[^/]+}}/{{stage,{rule}}}/{{name,.+}}.done"

    def receipts(self, names):
        """Note that these products are wanted, and return the receipts that stand for them."""
        schedule, names = self.schedule, set(names)
        self.wanted |= names
        due = sorted({schedule.makers[name] for name in names if name in schedule.makers})
        if due and workflow.touch:
            self.stop(
                "--touch cannot mark results as up to date, because hemil goes by their inputs' "
                "content and not by file times. Moved or copied files need no --touch; "
                "--dry-run shows what has changed."
            )
        finished = (names - schedule.makers.keys()) & schedule.holders.keys()
        return due + [ancient(schedule.holders[name]) for name in finished]

    def products(self, *names):
        return lambda wildcards: self.receipts(names) or [ancient(str(self.plan.stamps.folder))]

    def everything(self, wildcards):
        self.refuse_obstacles()
        names = [name for name in self.plan.keys if name.startswith(("start", "cached", "paper"))]
        pages = ["report.html", *["figures"] * (self.only_describes and not self.config.targets)]
        return [*self.receipts(names), *(f"{self.results.root}/{page}" for page in pages)]

    def refuse_obstacles(self):
        """Only models need outcomes, so their problems are raised here and not at the start."""
        if obstacles := self.plan.study.obstacles:
            self.stop("\n".join(["No model can be trained.", *obstacles]))

    def maker(self, pattern, product):
        """Return the input of a rule that stands for one file.

        Where there can be no such file, the input is a missing one whose name says why. A rule of
        the user's, or a file that is there already, then takes its place.
        """

        def find(wildcards):
            if not workflow.is_main_process:
                return []
            path, name = pattern.format(**wildcards), product(wildcards)
            if name not in self.plan.keys:
                if name.startswith(tuple(stage.kind for stage in MODEL_STAGES)):
                    self.refuse_obstacles()
                return "(the sheets and the config ask for no such file)"
            if name in self.schedule.makers:
                workflow.dag.forcefiles.add(path)
            elif not Path(path).exists() and not is_flagged(pattern, "touch"):
                stamp = self.plan.made(name)
                why = stamp.excluded if stamp and stamp.excluded else "this study has no such file"
                return f"({re.sub('[{}/]', ' ', why)})"
            (receipt,) = self.products(name)(wildcards)
            # Under one name, or Snakemake would take each run's receipt for a change of input.
            return sourcecache_entry(receipt, "hemil")

        return find

    @staticmethod
    def bundled(name, pattern):
        """Mark the files that `snakemake --report` takes."""
        if name.endswith("report_file"):
            return report(pattern, caption="../report/report.rst", category="Report")
        if name == "figures_folder":
            return report(pattern, patterns=["{name}.svg"], category="Figures")
        return pattern

    # Resources

    def memory(self, wildcards, attempt):
        return self.stages[wildcards.stage].memory_mb.of(self.job(wildcards), attempt)

    def minutes(self, wildcards, attempt):
        return self.stages[wildcards.stage].runtime(self.job(wildcards), attempt)

    def threads(self, here, on_cluster):
        return lambda wildcards: here if self.is_local else on_cluster

    def gpu_count(self, here=1):
        """How many GPUs Snakemake counts for a job on this machine. On a cluster it asks for one."""

        def count(wildcards, rulename):
            if self.granted("gpu") == 0:
                return 0
            if self.is_local:
                return here
            # SLURM's `--gpus` would contradict the `--gres` that the user chose.
            gres = workflow.get_rule(rulename).resources.get("gres")
            return 0 if "gpu" in str(gres.raw) else 1

        return count

    def gpu_use(self, here="own"):
        return lambda wildcards: here if self.is_local else "scheduled"

    def gpus_in_use(self, wildcards):
        uses_gpu = any("gpu_use" in due.rule.params.keys() for due in workflow.dag.needrun_jobs())
        return self.gpus if self.is_local and uses_gpu else []

    # What a run says

    def describe(self, wildcards):
        self.narrowed(wildcards)
        stage, products = self.stages[wildcards.stage], self.job(wildcards).products
        prefix = f"{wildcards.name}/"
        names = [name.removeprefix(f"{stage.kind}/").removeprefix(prefix) for name in products]
        if not stage.unit or names in ([], [stage.kind]):
            return ": not needed" * (not products and stage is not StartRun)
        if len(names) <= 8:
            return f": {', '.join(names)}"
        return f": {len(names)} {stage.unit}, {names[0]} to {names[-1]}"

    def is_worth_logging(self, record):
        """A file's rule runs after the job that wrote it, and Snakemake would warn of that."""
        found = re.search(r"output files of rule (\w+) were not present", str(record.msg))
        return not (found and found[1].endswith(tuple(self.files)))

    def begin(self):
        try:
            self.held.enter_context(lock_study(self.results))
        except HemilError as error:
            self.stop(error)
        if not self.is_local:
            # A cluster job is a Snakemake of its own, and must not read what the user may edit.
            frozen = self.plan.folder / "config.json"
            write_text(frozen, json.dumps(config | {"_is_frozen": True}, default=str))
            workflow.config_settings.configfiles = [frozen.absolute()]
        elif self.wanted and not self.gpus:
            logger.info("No GPU is available, so this run uses the CPU.")
        if self.wanted:
            units = {name: stage.unit for name, stage in STAGES.items()}
            self.held.enter_context(Monitor(self.plan, units).showing(logger.warning))

    def finish(self):
        self.held.close()
        if not self.wanted:
            return
        for line in closing_lines(self.plan):
            logger.info(line)
        if failed := self.plan.describe_failures():
            self.stop("\n".join([*failed, "The other models are done. Mend this, and run again."]))

    def explain(self):
        """Say why files that were asked for by name are missing."""
        stamps = {name: self.plan.made(name) for name in sorted(self.wanted)}
        excluded = [f"No {name}: {s.excluded}" for name, s in stamps.items() if s and s.excluded]
        for line in [*excluded, *(self.plan.describe_failures() if stamps else [])]:
            logger.error(line)


def each_slide(pattern, after="embeddings"):
    """An input for your own rule: `pattern` with each `{slide_id}` that is not excluded."""

    def files(wildcards):
        checkpoints.usable_slides.get(step=after)
        names = usable_slides(HEMIL.results)
        return [pattern.format(**dict(wildcards, slide_id=name)) for name in names]

    return files


HEMIL = HemilRun()
logger.addFilter(HEMIL.is_worth_logging)
