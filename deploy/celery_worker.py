"""A worker: `celery -A celery_worker worker --concurrency 1`, from this folder. One shard uses every core."""

import os

from dagster_celery.make_app import make_app

app = make_app({name: os.environ[f"CACHE_PLATFORM_CELERY_{name.upper()}_URL"] for name in ("broker", "backend")})
