# Airflow 3.4.1. Python 3.12, because dbt 1.11 crashes on this Runtime's default, 3.14.
FROM astrocrpublic.azurecr.io/runtime:3.4-1-python-3.12

# .env does not apply on Astronomer.
ENV DO_NOT_TRACK=1

# The base image has installed packages.txt and requirements.txt, and copied the project. Installing
# the project makes `from bookshop import ...` work everywhere, and registers its connection types.
USER root
RUN uv pip install --system --no-deps --editable .
# This fails on an Airflow that Bookshop does not support, and brings the dbt project's graph up to date.
RUN python -m bookshop_local.image_build
USER astro
