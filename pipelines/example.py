"""A pipeline of your own, from Parquet to Parquet.

    python -m vqa_prep.pipelines.example questions.parquet prepared [BEAM_OPTIONS]

The input has the columns `question` and `answers`. This writes prepared-00000-of-0000N.parquet.
"""

import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.options.pipeline_options import PipelineOptions

from vqa_prep.pipelines import ParseLayouts, ScoreAnswers, Tokenize

ADDED = {
    "tokens": pa.list_(pa.string()),
    "query": pa.string(),
    "layout": pa.string(),
    "labels": pa.list_(pa.int32()),
    "scores": pa.list_(pa.float32()),
}


def main(source: str, prefix: str, *flags: str) -> None:
    schema = pa.schema([*pq.read_schema(source), *ADDED.items()])
    # Beam's default runner tries to download Prism. A --runner among the flags replaces this one.
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags])) as pipeline:
        _ = (
            pipeline
            | beam.Create([source])
            | beam.io.ReadAllFromParquet()
            | Tokenize()
            | ParseLayouts(detail="full")
            | ScoreAnswers(min_count=1)
            | beam.io.WriteToParquet(prefix, schema, file_name_suffix=".parquet")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
