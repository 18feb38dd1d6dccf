"""A worker: `celery -A celery_worker worker --concurrency 1`, from this folder. One shard uses every core."""

import os

from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

app = make_app({name: os.environ[f"CACHE_PLATFORM_CELERY_{name.upper()}_URL"] for name in ("broker", "backend")})
# A shard should wait for a free worker, not for this one. Only a Redis broker heeds the second setting.
app.conf.worker_prefetch_multiplier = 1
app.conf.worker_disable_prefetch = True
execute_plan = create_task(app)
