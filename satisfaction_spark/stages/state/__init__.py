"""The stored state that the commands share: reading, updating and migrating an output, its lineage and its models."""

from dataclasses import dataclass

from satisfaction_spark.core.documents.audit import AUDIT_DOCUMENT, Audit
from satisfaction_spark.storage.manifest import Manifest
from satisfaction_spark.storage.output import Output


@dataclass(frozen=True)
class OutputState:
    audit: Audit
    manifest: Manifest

    def stage_documents(self, output: Output) -> None:
        output.stage_document(AUDIT_DOCUMENT, self.audit)
        self.manifest.stage(output)
