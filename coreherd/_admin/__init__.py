"""An administrator's tools. They go to Redis directly, so they work while the gateway does not."""
