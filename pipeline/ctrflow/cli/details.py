"""What each command's help says after its flags. The manual's reference shows the same text."""

DETAILS = {
    "run": """
        It first checks the config and the first lines of each input. It then freezes the config as
        `DIR/config.yaml`, and pins each file's size and its modification time or ETag. A stage that
        is given that file as its config keeps the plan, so it reads no file that arrives later. A
        `--set` changes the frozen config, also for later commands.

        A stage that fails leaves its earlier output in place. A second process that tries the same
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
        It exits 0 whatever the outcome, and lists every check with its figures. An equal export
        keeps its version. If the champion changes meanwhile, the gate runs again. MLflow cannot
        move an alias conditionally, so a lock in `promotion.repository` serialises promotions.
        Without a repository, that lock covers one machine.
        """,
    "search": """
        Without `--model`, it tunes the models that have `search`, or all if none has. Trial 0 is
        the model as configured, the next five are random, and Optuna's TPE sampler proposes the
        rest. Once three are complete, a trial is pruned if it is below their median after a
        quarter, half or three quarters of its steps. Set `eval_every_steps` if there are too few
        validations for that. A trial that fails is recorded, and the search continues.

        Trials run one after another, each on the model's `workers`, and their weights are deleted.
        Other rows, settings or ranges start a new search. It is refused on a day that warm-starts,
        and under `torchrun` or `horovodrun`.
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
        """,
    "rollback": """
        Repeat it to go further back. It also undoes a refresh. A model that was held is promoted by
        running `promote` again after the release. One that was rolled back is rejected from then
        on, and only `--to` restores it. If that one is also the challenger, that alias goes back
        too.
        """,
    "refresh": """
        By default it reads the config's files that it has not read, and of dated ones those from
        the day before its snapshot to today, complete or not. It takes the first snapshot that
        holds all rows, but none later than the current one, and leaves newer rows for a later
        refresh.

        Each row counts once, so logs may overlap, come in any order or be read twice. For that, a
        snapshot lists its newest million rows by their time and what a request brings. A row that
        equals a listed one is taken for it, even if its label has changed. Older rows are left out
        and reported.

        New rows are joined to the newest side table, and one that has shrunk by the factor
        `checks.rows.stop` stops it. It runs on one machine. While promotion is on hold nothing is
        refreshed, and a refresh that was rolled back is not published again.
        """,
    "retire": """
        It removes `NAME_challenger` from the repository and the server, so move its clients first.
        It then deletes the alias. The version stays in the registry.
        """,
    "predict": """
        It writes each row's `score`, and each task's, in input order. It needs no label column, and
        streams files of any size. It reads `DATA` as the training files were read. A bad row always
        stops it, and a row of empty cells is scored, so that the output stays aligned. It warns
        when far more of a column is missing or unknown than in validation.

        A kept column is its text without padding, or has its type from Parquet. Beside a kept
        `score`, the model's is called `__score__`.

        `--explain` compares with 32 typical values of each column, from the validation rows: evenly
        spaced quantiles of a number, and categories in proportion to their rows. For an export of
        release 1, the eight rows of its sample request stand in, with a warning.
        """,
    "measure": """
        `metrics.json` has each model's metrics under its name as typed, with `difference` from the
        first model, `tasks` and any `warnings`, such as that it trained on these files. A rerun
        replaces both files, and stops if either is not as `measure` wrote it. Scores take 12 bytes
        a row and task in `TMPDIR`.

        `--set` also takes `data.label`, `data.tasks` and `data.time`, by default each model's own,
        and `data.weight` and `data.bad_rows`, by default the first model's. Models whose labels
        differ are measured, but not compared.

        For counters and histories, the measured rows are counted on top of the first of these that
        applies: the logs in `--set data.train=LOGS`; the export's snapshot, if no row is older; the
        logs and state of the model's run, if they are still in place; with a warning, the export's
        snapshot if it holds none of the rows; and with a warning, nothing. A join with `{date}`
        uses each row's own day if the run folder is in place, and else the export's table.
        """,
    "embeddings": """
        It writes `value` and `vector` for each value that has an id of its own. Columns that share
        a table give the same file.
        """,
    "init": """
        It samples up to 16 MB from across each table, or from the start of a compressed file. In a
        folder, files with like columns are one table, and the logs are the largest with the label.

        Whole numbers are codes or amounts by their name, else by how the label follows them, else
        by their frequencies. A type in the header, such as RecBole's `user_id:token`, decides.
        Amounts with a unit, such as `3.5%`, stay categorical. Up to three stray texts among
        numbers, such as `#DIV/0!`, go under `data.missing`. Times that span six hours get counters.
        A task with under 1,000 positives in the sample is learnt, but kept out of the gate.

        It leaves out constants, row and request ids, free text, further times, and lists of amounts
        whose lengths differ. As likely leaks, it leaves out a column that alone reaches an AUC of
        0.98, one that has a value only on clicks, one named like a later event, and a side table's
        totals of outcomes.

        A side table's key is found by its name or its values, and may be several columns. In
        Parquet and JSON Lines the names must agree. Files or partitions with a date in their names
        give a dated path and a schedule. The newest day is then for testing, or from eleven days on
        the newest two. The day before validates, and training takes the rest of the last 90.
        """,
    "fetch": """
        It resumes a broken download, and checks the SHA-256 before it unpacks anything. The
        checksums are those that other projects record, such as TensorFlow Datasets. For a set that
        it cannot download, it says where to get it. Each set has its publisher's terms.
        """,
    "synth": "It prints the best reachable AUC. All seeds share one signal.",
}
