# Runtime 3.4-1 has Airflow 3.4.0. Python 3.12, because dbt 1.11 crashes on this Runtime's default, 3.14.
FROM astrocrpublic.azurecr.io/runtime:3.4-1-python-3.12

# .env does not apply on Astronomer.
ENV DO_NOT_TRACK=1
ENV BOOKSHOP_PROJECT=/usr/local/airflow

# The base image has installed packages.txt and requirements.txt, and copied the project.
USER root
# The secret is needed only if Bookshop comes from a private Git repository.
RUN --mount=type=secret,id=netrc,target=/root/.netrc uv pip install --system --no-cache --no-deps -r requirements-bookshop.txt
# This installs what Bookshop needs, fails on an Airflow that it does not support, and writes the dbt project's graph.
RUN python -m bookshop_local.image_build
USER astro
