from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class ViewerMayNotReadPrivateDags(SimpleAuthManager):
    """The simple auth manager knows no rights to single DAGs, and the page must honour them."""

    def is_authorized_dag(self, *, user, details=None, **request):
        is_private = bool(details and details.id and details.id.startswith("private"))
        return not (is_private and user.username == "viewer") and super().is_authorized_dag(
            user=user, details=details, **request
        )

    def filter_authorized_dag_ids(self, *, dag_ids, user, **request):
        return {dag_id for dag_id in dag_ids if user.username != "viewer" or not dag_id.startswith("private")}

    def is_authorized_connection(self, *, user, **request):
        return user.username == "admin"
