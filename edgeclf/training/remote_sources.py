"""Replaces the running kiosks among the sources of `train` with their downloaded backups."""

from dataclasses import replace

from edgeclf.data.dataset import DataSpec
from edgeclf.data.reading import check_spec
from edgeclf.fleet.downloads import download_backups
from edgeclf.fleet.targets import list_remote_kiosks
from edgeclf.options.data import list_sources
from edgeclf.options.fleet import RemoteOptions
from edgeclf.options.training import TrainOptions
from edgeclf_runtime.errors import InputError

_URL_PREFIXES = ("http://", "https://")


def download_remote_sources(options: TrainOptions) -> TrainOptions:
    """The result holds no URL and no token, so neither can reach the run."""
    sources = [] if options.data is None else list_sources(options.data)
    if options.data is not None and not sources and not options.kiosks:
        raise InputError("data is an empty list: give at least one source")
    urls = tuple(source for source in sources if source.lower().startswith(_URL_PREFIXES))
    paths = [source for source in sources if source not in urls]
    remote_options = RemoteOptions(
        urls=urls, kiosks_file=options.kiosks, token=options.token, token_file=options.token_file
    )
    if kiosks := list_remote_kiosks(remote_options):
        for path in paths:  # A mistyped path must not cost a download.
            check_spec(DataSpec(path))
        paths += map(str, download_backups(kiosks))
    return replace(options, data=paths or None, kiosks=None, token=None, token_file=None)
