"""The model: transformers' own encoders, run on packed rows, with our heads."""
