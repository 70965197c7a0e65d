# Airflow 3.3.2. Python 3.12, because dbt 1.11 crashes on this Runtime's default, 3.14.
FROM astrocrpublic.azurecr.io/runtime:3.3-12-python-3.12

# The base image has installed packages.txt and requirements.txt, and copied the project. Installing
# the project makes `from bookshop import ...` work everywhere, and registers its connection types.
USER root
RUN uv pip install --system --no-deps --editable .
USER astro

# .env does not apply on Astronomer. "Deferred exports" in docs/performance.md gives the reason for the 6.
ENV DO_NOT_TRACK=1 AIRFLOW__TRIGGERER__MAX_TRIGGER_TO_SELECT_PER_LOOP=6
