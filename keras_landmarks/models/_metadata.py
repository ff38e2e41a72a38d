import json
from collections.abc import Mapping
from typing import Any


class HasMetadata:
    """A mixin for models with `metadata`: JSON values that are saved and exported with them."""

    @property
    def metadata(self) -> dict[str, Any]:
        return self._assigned_metadata() | self._derived_metadata()

    @metadata.setter
    def metadata(self, metadata: Mapping[str, Any]) -> None:
        # Stored as text, because Keras would track lists and dictionaries as parts of the model.
        self._metadata_text = json.dumps(dict(metadata))

    def _assigned_metadata(self) -> dict[str, Any]:
        return json.loads(self._metadata_text)

    def _derived_metadata(self) -> dict[str, Any]:
        return {}
