"""All that a search works with. Making it finds a user's mistakes before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dsray.analysis.phase_inputs import check_task
from dsray.core.errors import DsrayError
from dsray.core.events import Limits, TaskSummary
from dsray.core.options import Options
from dsray.core.tree import Tree
from dsray.core.utils.files import read_texts, write_texts
from dsray.journal.folder import RunFolder
from dsray.knowledge.cases import CaseFolder
from dsray.knowledge.library import open_library
from dsray.llm.model import Model
from dsray.llm.prompts import Prompts, gather_prompts
from dsray.operators.briefing import brief
from dsray.operators.starts import gather_starts
from dsray.operators.writer import WriterSetup
from dsray.policies.samples import draft_rows
from dsray.predictor.versions import versions_for
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import gather_sources
from dsray.recipes.profile import profile_of
from dsray.results.view import read_solution
from dsray.tasks.scripts import ScriptTask
from dsray.tasks.task import Task

SCRIPTS_NEED_A_MODEL = "Only a language model can write free scripts, so name one with --model."


@dataclass(frozen=True)
class Templates:
    """A run stores these, so that a resume is not changed by later edits or upgrades."""

    recipes: dict[str, str]
    prompts: dict[str, str]
    starts: dict[str, str]

    @classmethod
    def gather(cls, options: Options) -> "Templates":
        starts = gather_starts(options.start_from, read_solution)
        return cls(gather_sources(options.recipes), gather_prompts(options.prompts), starts)

    @classmethod
    def load(cls, folder: RunFolder) -> "Templates":
        starts = read_texts(folder.starts, ".py") if folder.starts.exists() else {}
        files = (file for file in folder.recipes.rglob("*") if file.suffix in (".py", ".j2"))
        recipes = {file.relative_to(folder.recipes).as_posix(): file.read_text(encoding="utf-8") for file in files}
        return cls(recipes, folder.read_prompts(), starts)

    def with_starts(self, names: Sequence[str]) -> "Templates":
        return replace(self, starts=self.starts | gather_starts(names, read_solution, len(self.starts) + 1))

    def save(self, folder: RunFolder) -> None:
        write_texts(folder.recipes, self.recipes)
        write_texts(folder.prompts, self.prompts)
        write_texts(folder.starts, self.starts)


@dataclass(frozen=True)
class SearchSetup:
    task: Task | ScriptTask
    catalog: Catalog | None
    writer: WriterSetup | None
    cases: CaseFolder | None
    starts: dict[str, str]
    gpus: int

    @property
    def secret_paths(self) -> tuple[Path, ...]:
        return self.task.spec.secret_paths if isinstance(self.task, Task) else self.task.secret_paths

    @property
    def libraries(self) -> dict[str, str]:
        """What its recipes import, with the versions here."""
        codes = self.catalog.drafts.values() if self.catalog else ()
        found = {
            name: version for code in (*codes, *self.starts.values()) for name, version in versions_for(code).items()
        }
        return {name: version for name, version in found.items() if name != "python"}


def prepare_search(
    task: Task | ScriptTask,
    summary: TaskSummary,
    options: Options,
    templates: Templates,
    gpus: int,
    limits: Limits,
    tree: Tree | None = None,
) -> SearchSetup:
    """Load and check all that a search needs. `tree` is that of a run which is resumed."""
    if options.kind.has_agents:  # their model and prompts are set up as for an analysis
        check_task(task)
        return SearchSetup(task, None, None, None, {}, gpus)
    if options.max_model_size and not options.keep_models:
        raise DsrayError("The option max_model_size needs the models to be kept. Leave out keep_models.")
    dollars = limits.dollars and limits.dollars - (
        tree.charged if tree else sum(call.charged for call in summary.calls)
    )
    catalog = None
    if isinstance(task, Task):
        drafted = [tree.nodes[branch].request.idea.name for branch in tree.branches] if tree else []
        profile, sample = profile_of(task, gpus, limits.seconds), draft_rows(task, options.sample_first, limits.nodes)
        catalog = Catalog(options.recipes, templates.recipes, profile, drafted, sample)
    cases = CaseFolder(Path(options.case_dir)) if options.case_dir else None
    starts = dict(sorted(templates.starts.items(), key=lambda start: int(start[0].split()[1].rstrip(","))))
    if options.model is None:
        if catalog is None:
            raise DsrayError(SCRIPTS_NEED_A_MODEL)
        return SearchSetup(task, catalog, None, cases, starts, gpus)
    prompts, model, briefing = Prompts(templates.prompts), Model(options, dollars), brief(task, summary, options)
    library = open_library(options, briefing.labels, briefing.description, summary.fingerprint)
    return SearchSetup(task, catalog, WriterSetup(model, prompts, briefing, library), cases, starts, gpus)


def load_task(folder: RunFolder) -> Task | ScriptTask:
    return (Task if folder.has_table else ScriptTask).load(folder.task)
