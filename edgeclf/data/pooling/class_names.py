"""Matches the classes of several sources by name. A kiosk's merges are ignored, and its renames are not.

All names of a renamed class are one class. It takes the name that the most sources know, so that one
shop's rename neither splits the class nor renames it for the others.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from edgeclf.data.readers.spelling import fold_label
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry


@dataclass(frozen=True)
class SourceClasses:
    labels: Collection[str]
    """As the source's samples have them."""
    registry: ClassRegistry | None = None
    """None unless the source is a kiosk."""

    def group_aliases(self) -> dict[str, list[str]]:
        """Every name of each class, by its current name."""
        registry = self.registry or ClassRegistry()
        aliases_by_name = defaultdict(list)
        for alias in {*self.labels, *registry.entries}:
            aliases_by_name[registry.resolve_renames(alias)].append(alias)
        return aliases_by_name


def match_classes(sources: Mapping[str, SourceClasses]) -> dict[str, dict[str, str]]:
    """By source name, the pool's name for each of that source's names."""
    aliases_by_source = {name: source.group_aliases() for name, source in sources.items()}
    known_counts: Counter[str] = Counter()
    current_counts: Counter[str] = Counter()
    for aliases_by_name in aliases_by_source.values():
        known_counts.update({fold_label(alias) for aliases in aliases_by_name.values() for alias in aliases})
        current_counts.update(set(map(fold_label, aliases_by_name)))
    current_names = {name for aliases_by_name in aliases_by_source.values() for name in aliases_by_name}

    def rank_alias(alias: str) -> tuple[int, int, bool, str]:
        key = fold_label(alias)
        return -known_counts[key], -current_counts[key], alias not in current_names, alias

    names_by_source = {
        source_name: {
            alias: min(aliases, key=rank_alias) for aliases in aliases_by_name.values() for alias in aliases
        }
        for source_name, aliases_by_name in aliases_by_source.items()
    }
    spellings = _select_spellings(sources, names_by_source)
    return {
        source_name: {alias: spellings.get(name, name) for alias, name in names.items()}
        for source_name, names in names_by_source.items()
    }


def _select_spellings(
    sources: Mapping[str, SourceClasses], names_by_source: Mapping[str, Mapping[str, str]]
) -> dict[str, str]:
    """One spelling for each class, except where a source has two classes whose spellings would match."""
    kiosk_counts: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    ambiguous_keys = set()
    for source_name, names in names_by_source.items():
        class_names = set(names.values())
        counts.update(class_names)
        if sources[source_name].registry:
            kiosk_counts.update(class_names)
        ambiguous_keys |= {key for key, count in Counter(map(fold_label, class_names)).items() if count > 1}
    spelling_by_key: dict[str, str] = {}
    spellings = {}
    # A kiosk's spelling goes first, because its bins match the deployed model's classes exactly.
    for name in sorted(counts, key=lambda name: (-kiosk_counts[name], -counts[name], name)):
        if fold_label(name) not in ambiguous_keys:
            spellings[name] = spelling_by_key.setdefault(fold_label(name), name)
    return spellings


def collect_renames(names_by_source: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """From each name that the pool does not use to the pool's name, where all sources agree on it."""
    names_by_alias = defaultdict(set)
    for names in names_by_source.values():
        for alias, name in names.items():
            names_by_alias[alias].add(name)
    pooled_names = {name for names in names_by_alias.values() for name in names}
    return {
        alias: min(names)
        for alias, names in names_by_alias.items()
        if len(names) == 1 and alias not in pooled_names
    }
