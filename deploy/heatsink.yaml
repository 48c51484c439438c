# A first configuration: one Redis, watched and not yet protected.
# docs/reference/configuration.md has every setting.
listen: 127.0.0.1:6380
http: 127.0.0.1:8087
redis:
  shards:
    main: redis://127.0.0.1:6379
hot:
  mode: observe
