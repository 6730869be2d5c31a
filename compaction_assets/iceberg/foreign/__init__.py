"""Read ORC and Avro files, by way of Parquet copies with the same field ids."""
