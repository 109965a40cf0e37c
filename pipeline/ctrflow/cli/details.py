"""What each command's help says after its flags. The manual's reference shows the same text."""

DETAILS = {
    "run": """
        It first checks the config and the first lines of each input. It then freezes the config as
        `DIR/config.yaml`, and pins each file's size and its modification time or ETag. A stage that
        is given that file as its config keeps the plan, so it reads no file that arrives later. A
        `--set` changes the frozen config, also for later commands.

        A stage is skipped if its inputs are unchanged and its files have their recorded sizes. A
        stage that fails leaves its earlier output in place. A second process that tries the same
        stage in one folder is refused, and so is one that would replace what a running stage reads.
        Your own files may lie anywhere in `DIR`. If one has a name that ctrflow needs, the run
        stops and names it.
        """,
    "etl": """
        Its `profile.json` has each split's rows and label rate, and each column's missing rate,
        unknown rate and distinct values. For dense, hashed and shared columns, a count above 1,023
        is an estimate with a standard error of 3%.

        It warns of what is probably not meant: `NaN` among numbers, `1.5` beside `1.50`, brackets
        that are read as text, no-break spaces, backslashes before quotes, an empty column, a join
        that finds little, sequences of one entry, a skewed task with negative values, and held-out
        files with far more missing or unknown values than training.
        """,
    "train": """
        It writes a checkpoint on SIGTERM or Ctrl-C, and a second Ctrl-C does not wait for that. The
        same command resumes. If the newest checkpoint is damaged, it takes the one before, with a
        warning. Checkpoints of other data or settings are never loaded, and are deleted once the
        new run has a checkpoint or a model. A loss that is not finite stops it, and names the step.

        `rows_per_second` in `summary.json` counts loading, but not start-up, validation or
        checkpoints. TensorFlow's own log is shown only after a crash, unless you set
        `TF_CPP_MIN_LOG_LEVEL`.
        """,
    "select": """
        The best validation AUC wins, and in a tie the lower log loss. For a regression, the lowest
        RMSE wins. Test rows play no part. A candidate that failed is left out with a warning.
        """,
    "export": """
        The export's own code and ONNX file must reproduce the first 10,000 validation rows: each id
        exactly, each dense value within 1e-6 (1e-2 with NVTabular's engine), and each score within
        1e-5. A model with hundreds of columns may get a wider tolerance, measured from its own
        float32 rounding. A ranking request must give the scores of its rows sent whole. Counters,
        histories and dated joins are given to this check as the ETL computed them, so it does not
        cover the snapshot's lookup.
        """,
    "promote": """
        It exits 0 whatever the gate decides, and lists every check with its figures. A registry
        that is out of reach is an error. An export that is already registered keeps its version. If
        the champion changes meanwhile, the gate runs again. MLflow cannot move an alias
        conditionally, so a lock in `promotion.repository` serialises promotions. Without a
        repository, that lock covers one machine.
        """,
    "search": """
        Without `--model`, it tunes the models that have `search`, or all if none has. Trial 0 is
        the model as configured, the next five are random, and Optuna's TPE sampler proposes the
        rest. Once three are complete, a trial is pruned if it is below their median after a
        quarter, half or three quarters of its steps. Set `eval_every_steps` if there are too few
        validations for that. A trial that fails is recorded, and the search continues.

        Trials run one after another, each on the model's `workers`, and their weights are deleted.
        Other rows, settings or ranges start a new search. A search is refused on a day that
        warm-starts, and under `torchrun` or `horovodrun`.
        """,
    "tidy": "`ctrflow run` ends with it, and a DAG runs it even after a failure.",
    "doctor": """
        It checks packages, devices, each pool's interpreter, the inputs, the folders to write,
        MLflow, Triton and Airflow's pools. It gives a remedy for each problem, and exits 2 if there
        is any.
        """,
    "up": """
        It runs until Ctrl-C, and ignores the variables of another Airflow or MLflow. Its DAGs start
        unpaused. All state is in `CTRFLOW_HOME`: the store in `mlflow.db` and `mlartifacts/`, run
        folders in `runs/`, the servers' logs in `airflow/*.log`, the password of `admin` in
        `airflow/passwords.json`, and any DAG files of yours in `airflow/dags/`. MLflow has no
        password. Airflow's database is SQLite, or the SQLAlchemy URL in `CTRFLOW_AIRFLOW_DATABASE`.
        PostgreSQL needs the extra `postgres`.
        """,
    "rollback": """
        Repeat it to go further back. It also undoes a refresh. A model that was held is promoted by
        running `promote` again after the release. One that was rolled back is rejected from then
        on, and only `--to` restores it. If the rolled-back version is also the challenger, that
        alias goes back too.
        """,
    "refresh": """
        By default it reads those of the config's files that the model has not counted. Of dated
        logs, it reads the days from the one before the model's snapshot to today, complete or not.
        It publishes the first snapshot that holds all those rows, but none later than the current
        period's. Newer rows may still lack clicks, so they wait for a later refresh. For a model
        without counters, it renews the side tables alone.

        Each row counts once, so logs may overlap, come in any order or be read twice. For that, a
        snapshot remembers its newest million rows by their time and their input columns. A row that
        equals one of them is skipped, even if its label has changed. Rows that are older than all
        of them are left out and reported.

        New rows are joined to the newest side table. A side table that has shrunk by the factor
        `checks.rows.stop` stops the refresh. It runs on one machine. While promotion is on hold
        nothing is refreshed, and a refresh that was rolled back is not published again.
        """,
    "retire": """
        It removes `NAME_challenger` from the repository and the server, so move its clients first.
        It then deletes the alias. The version stays in the registry.
        """,
    "status": """
        It shows the versions that have an alias and the ten newest that were trained, with their
        outcomes, data dates, validation metrics and ages. It leaves out older refreshes, and
        changes nothing.
        """,
    "predict": """
        It writes each row's `score`, and each task's, in input order. It needs no label column, and
        streams files of any size. It reads `DATA` as the training files were read. A bad row always
        stops it, and a row of empty cells is scored, so that the output stays aligned. It warns
        when far more of a column is missing or unknown than in validation.

        A column in `--keep` is copied as text without padding, or from Parquet with its type. If
        you keep a column called `score`, the model's score is called `__score__`.

        `--explain` gives effects on the label's score. It compares with 32 typical values of each
        column, from the validation rows: evenly spaced quantiles of a number, and categories in
        proportion to their rows. For an export of release 1, the eight rows of its sample request
        stand in, with a warning.
        """,
    "measure": """
        `metrics.json` has each model's metrics under its name as typed, with `tasks` and any
        `warnings`, such as that it trained on these files. `difference` has its `auc` and
        `log_loss`, or `rmse`, less the first model's, each with a `_standard_error` that takes rows
        as independent. A rerun replaces both files, and stops if either is not as `measure` wrote
        it. Scores take 12 bytes a row and task in `TMPDIR`.

        `--set` also takes `data.label`, `data.tasks` and `data.time`, by default each model's own,
        and `data.weight` and `data.bad_rows`, by default the first model's. Models whose labels
        differ are measured, but not compared. An export of release 1 that lies apart from its run
        knows only the label's column, so give it the rest of `data.label`.

        For counters and histories, the measured rows are counted on top of an earlier past. That is
        the first of these that applies:

        1. The logs in `--set data.train=LOGS`.
        2. The export's snapshot, if all rows lie in its period or later.
        3. The logs and stored state of the model's run, if they are still in place.
        4. The export's snapshot, if it holds none of the rows. It is fresher than a server's.
        5. Nothing, so the model may measure worse than it is.

        The last two give a warning, as does a gap of a day or more before the rows. A join with
        `{date}` uses each row's own day if the run folder is in place, and otherwise the export's
        table, with a warning.
        """,
    "embeddings": """
        It writes `value` and `vector` for each value that has an id of its own. Columns that share
        a table give the same file. A vector is its table's whole row, so it includes any
        first-order weights, such as the one that `autofm` adds for each further task. A cross's
        value is its parts, joined by the character U+001F.
        """,
    "init": """
        It samples up to 16 MB from across each table, or from the start of a compressed file. In a
        folder, files with like columns are one table, and the logs are the largest with the label.

        A list becomes a sequence if its items occur in a categorical column, a vector if it holds
        measures of one length, and otherwise multi-valued. A column named like an outcome becomes a
        task, and one such as `slot` the position, if clicks fall as it grows.

        Whole numbers are taken as categorical or dense by the column's name, else by whether the
        click rate follows them smoothly, else by their frequencies. A type in the header, such as
        RecBole's `user_id:token`, decides. Amounts with a unit, such as `3.5%`, stay categorical.
        Up to three stray texts among numbers, such as `#DIV/0!`, go under `data.missing`. Times
        that span six hours get counters. A task with under 1,000 positives in the sample is learnt,
        but kept out of the gate, whose calibration check would fail by chance.

        It leaves out constants, row and request ids, free text, further times, and lists of amounts
        whose lengths differ. As likely leaks, it leaves out a column that alone reaches an AUC or a
        correlation of 0.98, one that has a value only on clicks, one named like a later event, and
        a side table's totals of outcomes. From 0.9, a column is listed as unsure.

        A side table's key is found by its name or its values, and may be several columns. In
        Parquet and JSON Lines the names must agree. Files or partitions with a date in their names
        give a dated path and a schedule. The newest day is then for testing, or from eleven days on
        the newest two. The day before validates, and training takes the rest of the last 90 days.
        Days without files go under `daily.exclude`.
        """,
    "fetch": """
        It resumes a broken download, and checks the SHA-256 before it unpacks anything. The
        checksums are those that other projects record, such as TensorFlow Datasets. For a set that
        it cannot download, it says where to get it. Each set has its publisher's terms.
        """,
    "synth": "It prints the best reachable AUC. All seeds share one signal.",
}
