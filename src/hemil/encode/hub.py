"""Downloads from the Hugging Face hub, and what to tell the user when one fails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from hemil.errors import HemilError

# Otherwise requests report the versions of the user's libraries and the tools around them.
constants.HF_HUB_DISABLE_TELEMETRY = True


def download(repository: str, name: str) -> Path:
    """Return one file of a model. A copy in the cache is used without asking the hub."""
    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


def download_any(repository: str, names: Sequence[str]) -> Path:
    """Return the first of these files that the model has, looking in the cache before the hub."""
    cached = [name for name in names if isinstance(try_to_load_from_cache(repository, name), str)]
    *others, last = cached[:1] or names
    for name in others:
        with suppress(errors.EntryNotFoundError):
            return download(repository, name)
    return download(repository, last)


def _advice(error: BaseException | None, repository: str) -> str | None:
    if error is None:
        return None
    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return (
            f"it is gated. Ask for access at https://huggingface.co/{repository}, "
            f"then {log_in}, and run again"
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            "there is no such folder, and no such model on the Hugging Face hub. "
            f"Check the spelling; if the model is private, {log_in}"
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "it lacks a config.json, image processor or weights that timm or transformers reads"
    # The libraries wrap the hub's errors in their own.
    if cause := _advice(error.__cause__, repository):
        return cause
    # The hub's HTTP client has changed packages between versions.
    broken_off = type(error).__module__.startswith("httpx")
    if broken_off or isinstance(error, errors.LocalEntryNotFoundError | errors.HfHubHTTPError):
        return (
            "it is not in the cache, and the Hugging Face hub is out of reach or refuses it. "
            f"Check the name and the connection; for a gated model, {log_in}. If this machine is "
            f"offline, run `hf download {repository}` on one that is not, and point HF_HOME to "
            "a copy of its ~/.cache/huggingface"
        )
    return None


@contextmanager
def explained(repository: str) -> Iterator[None]:
    """Turn the hub's errors into one that says what to do."""
    try:
        yield
    except Exception as error:
        if advice := _advice(error, repository):
            raise HemilError(f"Cannot fetch the model '{repository}': {advice}.") from error
        raise
