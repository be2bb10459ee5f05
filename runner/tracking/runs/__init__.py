"""Create and update one sweep's runs in an MLflow store.

Every operation can be repeated safely. After a crash, a second call completes the runs that were
left unfinished, and creates no duplicates.
"""
