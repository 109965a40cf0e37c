"""NVTabular as the engine, and its saved vocabularies as ours."""
