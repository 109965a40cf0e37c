# PostgreSQL, Airflow, MLflow and Triton on one machine. See docs/how-to/deployment.md.
# It has no default for any password, and publishes its ports on loopback alone.
name: ctrflow

x-ctrflow: &ctrflow
  image: ctrflow:cpu
  pull_policy: never
  restart: unless-stopped
  init: true

x-data: &data {type: volume, source: data, target: /data, volume: {nocopy: true}}

x-airflow: &airflow
  <<: *ctrflow
  environment: &airflow-environment
    AIRFLOW_HOME: /data/home/airflow
    AIRFLOW__API__BASE_URL: http://localhost:8080
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_SECRET_KEY:?}
    AIRFLOW__CORE__DAGS_FOLDER: /opt/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "8"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /data/home/airflow/passwords.json
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://ctrflow:${POSTGRES_PASSWORD:?}@postgres/airflow
    CTRFLOW_CONFIGS: /project
    CTRFLOW_MLFLOW_URL: http://localhost:5000
    MLFLOW_TRACKING_URI: http://mlflow:5000
  volumes:
    - *data
    - ${PROJECT:?the folder with your configs and logs}:/project:ro
  depends_on:
    airflow: {condition: service_healthy}
    mlflow: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: ctrflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_DB: airflow
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ctrflow]
      interval: 5s

  # It alone builds the image and fills the new volume: services that do so at once collide.
  # The others that mount the volume depend on it, so they are created after it.
  mlflow:
    <<: *ctrflow
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --workers=2
      - --artifacts-destination=/data/artifacts
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://ctrflow:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - data:/data
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://localhost:5000/health')"]
      interval: 10s
      start_period: 2m

  airflow-setup:
    <<: *airflow
    restart: "no"
    command:
      - sh
      - -ec
      - |
        airflow db migrate
        airflow pools set cpu "$$(nproc)" ctrflow
        airflow pools set gpu 1 ctrflow
        airflow pools set tpu 1 ctrflow
        umask 077
        python -c 'import json, os; print(json.dumps({"admin": os.environ["PASSWORD"]}))' \
          >"$$AIRFLOW_HOME/passwords.json"
    environment:
      <<: *airflow-environment
      PASSWORD: ${AIRFLOW_PASSWORD:?}
    depends_on:
      mlflow: {condition: service_started}
      postgres: {condition: service_healthy}

  airflow:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      airflow-setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://localhost:8080/api/v2/version')"]
      interval: 10s
      start_period: 2m

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    shm_size: 2gb

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]

  triton:
    image: ${TRITON_IMAGE:?NVIDIA's tritonserver image, with a tag that ends in -py3}
    user: "1000"
    restart: unless-stopped
    command:
      - tritonserver
      - --model-repository=/data/models
      - --model-control-mode=explicit
      - --load-model=*
      - --exit-on-error=false
      - --strict-readiness=false
    shm_size: 1gb
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes:
      - {<<: *data, read_only: true}
    depends_on:
      mlflow: {condition: service_started}

configs:
  databases:
    content: CREATE DATABASE mlflow;

volumes:
  data:
  database:
