"""The files that `hpcrl report --out` writes. Each module has a `render`, from `Contents` to bytes."""
