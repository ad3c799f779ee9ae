"""File operations that use the same file systems and credentials as Spark's reads and writes."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlparse

from pyarrow import fs
from pyspark.sql import SparkSession

from satisfaction_spark.spark.databricks import get_volume_path
from satisfaction_spark.spark.session import has_jvm


class FileSystem(Protocol):
    def exists(self, path: str) -> bool: ...

    def list_names(self, directory: str) -> list[str]:
        """Return the entry names of `directory`, or an empty list if it does not exist."""

    def read(self, path: str, limit: int = 2**30) -> bytes:
        """Read at most `limit` bytes from the start or, if `limit` is negative, `-limit` bytes from the end."""

    def write(self, path: str, content: bytes) -> None:
        """Create or replace the file, creating its parent directories."""

    def move(self, source: str, target: str) -> None:
        """Rename `source`, creating parent directories. `target` must not exist, unless both are files."""

    def delete(self, path: str) -> None:
        """Delete a file, or a directory recursively, if it exists."""


def get_file_system(spark: SparkSession, path: str) -> FileSystem:
    """Access a local path without the JVM, where each operation takes several calls through Py4J."""
    is_local = get_volume_path(path) or path.startswith("file:")
    return HadoopFileSystem(spark) if has_jvm(spark) and not is_local else ArrowFileSystem()


def get_local_path(path: str) -> Path | None:
    """Return the local path of a qualified `path`, or None if it is on a remote file system."""
    path = get_volume_path(path) or path
    return Path("/" + path.removeprefix("file:").lstrip("/")) if path.startswith(("file:", "/")) else None


def qualify_path(spark: SparkSession, path: str) -> str:
    """Return the absolute form of `path`, with the scheme of Spark's default file system if it has none."""
    path = str(Path(path).expanduser()) if path.startswith("~") else path
    if volume_path := get_volume_path(path):
        return volume_path
    if has_jvm(spark):
        file_system, hadoop_path = HadoopFileSystem(spark).resolve_path(path)
        return str(file_system.makeQualified(hadoop_path).toString())
    return path.rstrip("/") if urlparse(path).scheme else f"file:{os.path.abspath(path)}"


def escape_glob(path: str) -> str:
    return "".join("\\" + character if character in "\\*?[]{}" else character for character in path)


def list_files(spark: SparkSession, pattern: str) -> list[str]:
    """List the non-hidden files that match `pattern`, which is a file, a directory or a glob."""
    pattern = escape_glob(pattern) if get_file_system(spark, pattern).exists(pattern) else pattern
    file_uris = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).inputFiles()
    return sorted(map(unquote, file_uris))


class HadoopFileSystem:
    def __init__(self, spark: SparkSession) -> None:
        session: Any = spark
        self._jvm, self._conf = session._jvm, session._jsparkSession.sessionState().newHadoopConf()
        self._path_class = self._jvm.org.apache.hadoop.fs.Path

    def resolve_path(self, path: str) -> tuple[Any, Any]:
        hadoop_path = self._path_class(path)
        file_system = hadoop_path.getFileSystem(self._conf)
        # Bypass checksum files, which clutter the output and make a file unreadable after an external edit.
        is_local = file_system.getClass().getSimpleName().endswith("LocalFileSystem")
        has_checksums = is_local and "Raw" not in file_system.toString()
        return file_system.getRawFileSystem() if has_checksums else file_system, hadoop_path

    def exists(self, path: str) -> bool:
        file_system, hadoop_path = self.resolve_path(path)
        return bool(file_system.exists(hadoop_path))

    def list_names(self, directory: str) -> list[str]:
        file_system, hadoop_path = self.resolve_path(directory)
        statuses = file_system.listStatus(hadoop_path) if file_system.exists(hadoop_path) else []
        return sorted(status.getPath().getName() for status in statuses)

    def read(self, path: str, limit: int = 2**30) -> bytes:
        file_system, hadoop_path = self.resolve_path(path)
        with closing(file_system.open(hadoop_path)) as stream:
            size = file_system.getFileStatus(hadoop_path).getLen()
            stream.seek(max(size + limit, 0) if limit < 0 else 0)
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, min(abs(limit), size)))

    def write(self, path: str, content: bytes) -> None:
        file_system, hadoop_path = self.resolve_path(path)
        with closing(file_system.create(hadoop_path, True)) as stream:
            stream.write(content)

    def move(self, source: str, target: str) -> None:
        file_system, hadoop_target = self.resolve_path(target)
        file_system.mkdirs(hadoop_target.getParent())
        if not file_system.rename(self._path_class(source), hadoop_target):
            # Only some file systems rename a file over another.
            file_system.delete(hadoop_target, False)
            if not file_system.rename(self._path_class(source), hadoop_target):
                raise OSError(f"Cannot move {source} to {target}")

    def delete(self, path: str) -> None:
        file_system, hadoop_path = self.resolve_path(path)
        file_system.delete(hadoop_path, True)


class ArrowFileSystem:
    """For local paths and volumes, and for Spark Connect, whose client needs access to the server's paths."""

    @staticmethod
    def _resolve_path(path: str) -> tuple[Any, str]:
        local_path, uri = get_local_path(path), path.replace("s3a:", "s3:", 1)
        return (fs.LocalFileSystem(), str(local_path)) if local_path else fs.FileSystem.from_uri(uri)

    def exists(self, path: str) -> bool:
        file_system, arrow_path = self._resolve_path(path)
        return bool(file_system.get_file_info(arrow_path).type != fs.FileType.NotFound)

    def list_names(self, directory: str) -> list[str]:
        file_system, arrow_path = self._resolve_path(directory)
        selector = fs.FileSelector(arrow_path, allow_not_found=True)
        return sorted(info.base_name for info in file_system.get_file_info(selector))

    def read(self, path: str, limit: int = 2**30) -> bytes:
        file_system, arrow_path = self._resolve_path(path)
        with file_system.open_input_file(arrow_path) as stream:
            stream.seek(max(stream.size() + limit, 0) if limit < 0 else 0)
            return bytes(stream.read(min(abs(limit), stream.size())))

    def write(self, path: str, content: bytes) -> None:
        file_system, arrow_path = self._resolve_path(path)
        file_system.create_dir(arrow_path.rpartition("/")[0])
        with file_system.open_output_stream(arrow_path, compression=None) as stream:
            stream.write(content)

    def move(self, source: str, target: str) -> None:
        file_system, arrow_path = self._resolve_path(target)
        file_system.create_dir(arrow_path.rpartition("/")[0])
        file_system.move(self._resolve_path(source)[1], arrow_path)

    def delete(self, path: str) -> None:
        file_system, arrow_path = self._resolve_path(path)
        file_type = file_system.get_file_info(arrow_path).type
        if file_type != fs.FileType.NotFound:
            (file_system.delete_dir if file_type == fs.FileType.Directory else file_system.delete_file)(arrow_path)
