"""Model instances as the tags that following invalidates."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

from django.db import connections, router
from django.db.models import Model

#: An instance stands for its row, and a model for all the rows of its table.
Tag: TypeAlias = str | Model | type[Model]
TagList: TypeAlias = Tag | Iterable[Tag]
ModelTags: TypeAlias = TagList | Callable[[Any], TagList]


def row_tag(model: type[Model], /, **field: Any) -> str:
    """The tag of the rows whose one field has this value, as in `row_tag(Review, product=7)`."""
    if len(field) != 1:
        raise TypeError("row_tag takes one field, as in row_tag(Review, product=7)")
    ((name, value),) = field.items()
    column: Any = model._meta.pk if name == "pk" else model._meta.get_field(name)
    if getattr(column, "column", None) is None:
        raise TypeError(f"{model.__name__}.{name} is not a column of its table")
    if isinstance(value, Model):
        value = getattr(value, column.target_field.attname)
    if value is None:
        raise ValueError(f"{model.__name__}.{name} is None, which names no row")
    # MySQL and SQLite hold a UUID with no hyphens, for one.
    stored = column.get_db_prep_value(value, connections[router.db_for_read(model)])
    spelled = int(stored) if isinstance(stored, int) else stored
    return f"{column.model._meta.db_table}.{column.column}={spelled}"


def is_model(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, Model)


def spell(tags: TagList) -> list[str]:
    is_one = isinstance(tags, str | Model) or is_model(tags)
    return [text for tag in cast(Iterable[Tag], [tags] if is_one else tags) for text in _spell(tag)]


def spelled(tags: ModelTags) -> Callable[[Any], list[str]]:
    """A function of the value. A queryset among the tags is run only if a value is computed."""
    if callable(tags) and not is_model(tags):
        return lambda value: spell(cast(Callable[[Any], TagList], tags)(value))
    return lambda _: spell(cast(TagList, tags))


def _spell(tag: Tag) -> list[str]:
    """A model that inherits from another has a row in the table of each."""
    if not (isinstance(tag, Model) or is_model(tag)):
        return [str(tag)]
    meta = cast(Model, tag)._meta
    models = {model._meta.db_table: model for model in [meta.model, *meta.get_parent_list()]}
    if isinstance(tag, Model):
        return [
            row_tag(model, pk=getattr(tag, model._meta.pk.attname)) for model in models.values()
        ]
    return [f"{table}.*" for table in models]
