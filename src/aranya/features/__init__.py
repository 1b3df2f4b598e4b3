"""Features that are derived from the input columns."""

from aranya.features.calendar import CalendarPart
from aranya.features.level_statistic import LevelStatistic

KINDS = (CalendarPart, LevelStatistic)
