# What `astro dev start` runs beside Airflow. airflow_settings.yaml has the connections to it.
services:
  warehouse:
    image: postgres:15
    environment:
      POSTGRES_DB: warehouse
      POSTGRES_USER: loader
      POSTGRES_PASSWORD: stand-in-password
    ports:
      - 127.0.0.1:5544:5432
    volumes:
      - warehouse_data:/var/lib/postgresql/data
    networks:
      - airflow

  erp:
    image: postgres:15
    environment:
      POSTGRES_DB: erp
      POSTGRES_USER: erp
      POSTGRES_PASSWORD: stand-in-password
    ports:
      - 127.0.0.1:5545:5432
    volumes:
      - ./include/example_data/erp.sql:/docker-entrypoint-initdb.d/erp.sql:ro
    networks:
      - airflow

  standin:
    image: python:3.12
    command:
      - sh
      - -c
      - >-
        pip install --quiet uv packaging
        && uv pip install --system --no-deps -r requirements-bookshop.txt
        && python -m bookshop_local.installing standins
        && exec python -m bookshop_local.standin 0.0.0.0
    working_dir: /project
    ports:
      - 127.0.0.1:8900:8000
      - 127.0.0.1:8901:9000
    volumes:
      - .:/project:ro
    networks:
      - airflow

volumes:
  warehouse_data:
