"""The strategy classes, by their names in the setting `search.strategy`."""

from engine.models.spec import ModelSpec
from engine.search.compact import CompactStrategy
from engine.search.confirmation import ConfirmationStrategy
from engine.search.expansion import ExpansionStrategy
from engine.search.layernas import LayerNasStrategy
from engine.search.replication import ReplicationStrategy
from engine.search.single_model import SingleModelStrategy
from engine.search.strategy import Strategy
from engine.settings.schema import Settings, StrategyName

STRATEGIES: dict[StrategyName, type[Strategy]] = {
    "replication": ReplicationStrategy,
    "layernas": LayerNasStrategy,
    "expansion": ExpansionStrategy,
    "compact": CompactStrategy,
    "single": SingleModelStrategy,
}


def create_strategy(settings: Settings, class_count: int) -> Strategy:
    """Create the strategy of a run. The `confirms` table overrides `search.strategy`."""
    base_spec = ModelSpec.from_settings(settings, class_count)
    if settings.confirms:
        return ConfirmationStrategy(settings, base_spec)
    return STRATEGIES[settings.search.strategy](settings, base_spec)
