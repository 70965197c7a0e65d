"""Django REST framework behind django-oauth-toolkit. Run with a folder, it prints its port, and serves until killed.

Access tokens last a second, a page takes a tenth of that, and a refresh token that is used twice ends its whole family.
"""

# ruff: noqa: E402

import sys
import time
from datetime import UTC, datetime, timedelta

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    USE_TZ=True,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": f"{sys.argv[1]}/shop.db",
            "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        }
    },
    OAUTH2_PROVIDER={
        "ACCESS_TOKEN_EXPIRE_SECONDS": 1,
        "ROTATE_REFRESH_TOKEN": True,
        "REFRESH_TOKEN_REUSE_PROTECTION": True,
    },
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": ["oauth2_provider.contrib.rest_framework.OAuth2Authentication"],
        "DEFAULT_PERMISSION_CLASSES": ["oauth2_provider.contrib.rest_framework.TokenHasReadWriteScope"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "PAGE_SIZE": 10,
    },
    SILENCED_SYSTEM_CHECKS=["rest_framework.W001"],
)
django.setup()

from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
from django.urls import path
from oauth2_provider import models, views
from rest_framework import generics, pagination, serializers


class Customer(serializers.ModelSerializer):
    class Meta:
        model, fields = User, ("id", "username", "date_joined")


class ByCursor(pagination.CursorPagination):
    ordering = "id"


class Customers(generics.ListAPIView):
    serializer_class = Customer

    def get_queryset(self):
        time.sleep(0.1)
        return User.objects.filter(date_joined__gte=self.request.query_params.get("since", START)).order_by("id")


START = datetime(2026, 1, 1, tzinfo=UTC)
STYLES = {"cursor": ByCursor, "page": pagination.PageNumberPagination, "offset": pagination.LimitOffsetPagination}
urlpatterns = [
    path("o/token/", views.TokenView.as_view()),
    *(path(name, Customers.as_view(pagination_class=style)) for name, style in STYLES.items()),
]

call_command("migrate", verbosity=0)
[owner, *_] = User.objects.bulk_create(
    User(username=f"c{n}", date_joined=START + timedelta(days=n)) for n in range(125)
)
for grant in ("client-credentials", "authorization-code"):
    application = models.Application.objects.create(
        client_id=grant,
        client_secret="SECRET",
        hash_client_secret=False,
        client_type="confidential",
        authorization_grant_type=grant,
    )
spent = models.AccessToken.objects.create(user=owner, application=application, token="old", expires=START, scope="read")
models.RefreshToken.objects.create(user=owner, application=application, token="PASTED", access_token=spent)
run("127.0.0.1", 0, get_wsgi_application(), threading=True, on_bind=lambda port: print(port, flush=True))
